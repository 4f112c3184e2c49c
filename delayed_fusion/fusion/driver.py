"""Runs many streams' tasks in lockstep, so that one LLM call serves them all."""

from collections.abc import Sequence

from delayed_fusion.errors import DelayedFusionError, ModelError
from delayed_fusion.fusion.task import Running, Task
from delayed_fusion.llm.request import ScoreFunction, ScoreRequest, Scores


def no_llm(requests: Sequence[ScoreRequest]) -> Sequence[Scores]:
    raise ModelError("there is no LLM to ask")


def drive[T](
    tasks: Sequence[Task[T]], score: ScoreFunction = no_llm
) -> list[T | DelayedFusionError]:
    """Each task's result, or the error that ended it. An error ends no other task."""
    running = [Running(task) for task in tasks]
    while asking := {task: request for task in running if (request := _next_request(task))}:
        for task, answer in zip(asking, ask(score, list(asking.values())), strict=True):
            task.resume(answer)
    return [task.result for task in running]


def drive_one[T](task: Task[T], score: ScoreFunction = no_llm) -> T:
    (result,) = drive([task], score)
    if isinstance(result, DelayedFusionError):
        raise result
    return result


def ask(
    score: ScoreFunction, requests: Sequence[ScoreRequest]
) -> Sequence[Scores | DelayedFusionError]:
    """One LLM call. If the LLM itself fails, that is each request's answer."""
    try:
        return score(requests)
    except DelayedFusionError as error:
        return [error] * len(requests)


def _next_request[T](task: Running[T]) -> ScoreRequest | None:
    while not task.done:
        if isinstance(task.need, ScoreRequest):
            return task.need
        task.resume()
    return None
