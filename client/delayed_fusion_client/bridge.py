"""Between blocking iterators and asynchronous ones."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def as_async(items: Iterator[T]) -> AsyncIterator[T]:
    """Take each item in a daemon thread: a silent microphone must not hold up a pool, or exit."""

    def take(future: "Future[T | None]") -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(next(items, None))
            except Exception as error:
                future.set_exception(error)

    while True:
        future: Future[T | None] = Future()
        threading.Thread(target=take, args=[future], daemon=True).start()
        if (item := await asyncio.wrap_future(future)) is None:
            return
        yield item


def as_blocking(items: AsyncIterator[T], loop: asyncio.AbstractEventLoop) -> Iterator[T]:
    """Take each item on `loop`, which runs in another thread."""

    async def take() -> T | None:
        return await anext(items, None)

    async def close() -> None:
        if isinstance(items, AsyncGenerator) and not getattr(items, "ag_running", False):
            await items.aclose()

    try:
        while True:
            future = asyncio.run_coroutine_threadsafe(take(), loop)
            try:
                item = future.result()
            finally:
                future.cancel()
            if item is None:
                return
            yield item
    finally:
        if loop.is_running():
            asyncio.run_coroutine_threadsafe(close(), loop)
