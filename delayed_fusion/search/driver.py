"""Runs many streams' searches side by side, so that one LLM call serves them all."""

import logging
from collections.abc import Sequence
from traceback import format_tb
from typing import TypeVar

from delayed_fusion.errors import DelayedFusionError, ModelError
from delayed_fusion.llm.request import ScoreFunction, ScoreRequest, Scores
from delayed_fusion.search.text_scorer import Scoring

T = TypeVar("T")
# An exception's message may quote a transcript, so only its place is logged.
_log = logging.getLogger("delayed_fusion")


def drive(tasks: Sequence[Scoring[T]], score: ScoreFunction) -> list[T | DelayedFusionError]:
    """Each task's result, or the error that ended it. An error ends no other task."""
    results: dict[int, T | DelayedFusionError] = {}
    answers: dict[int, Scores | DelayedFusionError | None] = dict.fromkeys(range(len(tasks)))
    while answers:
        requests: dict[int, ScoreRequest] = {}
        for index, answer in answers.items():
            try:
                if isinstance(answer, DelayedFusionError):
                    requests[index] = tasks[index].throw(answer)
                else:
                    requests[index] = tasks[index].send(answer) if answer else next(tasks[index])
            except StopIteration as stop:
                results[index] = stop.value
            except DelayedFusionError as error:
                results[index] = error
            except (ArithmeticError, LookupError, ValueError) as fault:  # Ours, not the user's.
                results[index] = ModelError(f"the search failed with a {type(fault).__name__}")
                _log.error("A search failed:\n%s", "".join(format_tb(fault.__traceback__)))
        try:
            scores = score(list(requests.values())) if requests else []
            answers = dict(zip(requests, scores, strict=True))
        except DelayedFusionError as error:
            answers = dict.fromkeys(requests, error)
    return [results[index] for index in range(len(tasks))]


def drive_one(task: Scoring[T], score: ScoreFunction) -> T:
    (result,) = drive([task], score)
    if isinstance(result, DelayedFusionError):
        raise result
    return result
