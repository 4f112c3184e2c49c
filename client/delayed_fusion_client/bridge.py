"""Between blocking code and asyncio."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any


async def as_async[T](items: Iterator[T]) -> AsyncIterator[T]:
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


class LoopThread:
    """An event loop in a thread of its own, for callers that block."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    @property
    def is_closed(self) -> bool:
        return self._loop.is_closed()

    def start(self, work: Coroutine[Any, Any, object]) -> None:
        """Have `work` done without waiting for it, unless the loop has been closed."""
        if self.is_closed:
            work.close()
        else:
            asyncio.run_coroutine_threadsafe(work, self._loop)

    def run[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for `work`. If the wait is interrupted, so is the work."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def iterate[T](self, items: AsyncGenerator[T, None]) -> Iterator[T]:
        async def take() -> T | None:
            return await anext(items, None)

        async def close() -> None:
            if not getattr(items, "ag_running", False):
                await items.aclose()

        try:
            while (item := self.run(take())) is not None:
                yield item
        finally:
            self.start(close())

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
