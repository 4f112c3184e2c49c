"""What the models send each other beside features and log-probabilities."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import numpy as np
from pydantic import BaseModel

from delayed_fusion.acoustic.frontend import Window
from delayed_fusion.arrays import Float64s, Int32s, Ints
from delayed_fusion.errors import RequestError
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.options import Options

MAX_REQUEST_TOKENS = 2**20


class WindowMessage(BaseModel):
    """From the frontend to the search. `options` come with a stream's first window.

    A refusal travels this way too. Were the frontend to fail the request, the search would
    miss its START or END, and hold the stream's slot.
    """

    window: Window | None = None
    options: Options | None = None
    made_at: float = 0.0
    refusal: str = ""
    busy: bool = False


def pack_requests(requests: Sequence[ScoreRequest]) -> dict[str, Int32s | Ints]:
    """The inputs, as model_repository/llm/config.pbtxt describes them."""
    parts = [[request.context, *request.continuations] for request in requests]
    tokens = _rectangle([list(chain(*row)) for row in parts], 0)
    lengths = _rectangle([list(map(len, row)) for row in parts], -1)
    owners = np.array([[request.owner] for request in requests], np.int64)
    return {"TOKENS": tokens.astype(np.int32), "LENGTHS": lengths.astype(np.int32), "OWNER": owners}


def unpack_requests(tokens: Int32s, lengths: Int32s, owners: Ints | None) -> list[ScoreRequest]:
    if max(tokens.shape[1], lengths.shape[1]) > MAX_REQUEST_TOKENS:
        raise RequestError(f"TOKENS and LENGTHS are limited to {MAX_REQUEST_TOKENS} a row")
    requests = []
    for row, (ids, sizes) in enumerate(zip(tokens.tolist(), lengths.tolist(), strict=True)):
        bounds = [0, *accumulate(size for size in sizes if size >= 0)]
        if len(bounds) < 3 or bounds[-1] > len(ids):
            raise RequestError("LENGTHS must give a context and continuations that fit in TOKENS")
        context, *continuations = (ids[start:end] for start, end in pairwise(bounds))
        requests.append(
            ScoreRequest(context, continuations, 0 if owners is None else owners.item(row))
        )
    return requests


def pack_scores(scores: Sequence[Scores]) -> tuple[Float64s, Float64s]:
    """LOG_PROBS and COST."""
    costs = [(answer.tokens, answer.seconds) for answer in scores]
    return _rectangle([answer.log_probs for answer in scores], 0), _rectangle(costs, 0)


def unpack_scores(
    requests: Sequence[ScoreRequest], log_probs: Float64s, costs: Float64s
) -> list[Scores]:
    return [
        Scores(row[: len(request.continuations)], int(tokens), seconds)
        for request, row, (tokens, seconds) in zip(
            requests, log_probs.tolist(), costs.tolist(), strict=True
        )
    ]


def _rectangle(rows: Sequence[Sequence[float]], padding: int) -> Float64s:
    table = np.full((len(rows), max(map(len, rows))), padding, np.float64)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return table
