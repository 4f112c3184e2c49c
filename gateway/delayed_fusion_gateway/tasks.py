"""Work that lasts only as long as other work does."""

import asyncio
from collections.abc import Coroutine


async def until_first_ends(*works: Coroutine[None, None, None]) -> None:
    """Run them together. The first to end, or fail, has the rest cancelled and waited for."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
