"""Decoding as generators, which call no model and so can be interleaved freely."""

import logging
from collections.abc import Generator
from concurrent.futures import Future
from traceback import format_tb
from typing import Any

from delayed_fusion.errors import DelayedFusionError, ModelError
from delayed_fusion.llm.request import ScoreRequest, Scores

Need = ScoreRequest | Future[Any] | None
type Task[T] = Generator[Need, Any, T]
"""A computation that yields what it needs before it can go on.

It yields a request, and is resumed with the LLM's scores; or a future, and is best resumed when
that is done; or None between two slices of long work, to let other tasks run.
"""
_log = logging.getLogger("delayed_fusion")


class Running[T]:
    """A task under way: what it needs, or else its result or the error that ended it."""

    result: T | DelayedFusionError

    def __init__(self, task: Task[T]) -> None:
        self.need: Need = None
        self.done = False
        self._task = task

    def resume(self, answer: Scores | DelayedFusionError | None = None) -> None:
        try:
            if isinstance(answer, DelayedFusionError):
                self.need = self._task.throw(answer)
            else:
                self.need = self._task.send(answer)
            return
        except StopIteration as stop:
            self.result = stop.value
        except DelayedFusionError as error:
            self.result = error
        except Exception as fault:  # A fault of ours must end no other task either.
            self.result = ModelError(f"the search failed with a {type(fault).__name__}")
            # The message may quote a transcript, so only the place is logged.
            _log.error("A search failed:\n%s", "".join(format_tb(fault.__traceback__)))
        self.need, self.done = None, True
