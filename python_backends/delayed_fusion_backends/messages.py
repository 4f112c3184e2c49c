"""The tensors that the models send each other, as their configs describe them."""

import hmac
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from delayed_fusion.arrays import Float64s, Floats, Int32s, Ints
from delayed_fusion.errors import DelayedFusionError, ModelError, RequestError
from delayed_fusion.llm.request import ScoreRequest, Scores
from delayed_fusion.options import Options
from delayed_fusion.results import Word
from delayed_fusion.windowing.window import Cut, Window
from delayed_fusion.wire import MODEL, pack_error, unpack_error

ENCODER_OUTPUTS = "OUTPUT", "FRAMES", "ERROR"
SCORE_OUTPUTS = "LOG_PROBS", "COST", "ERROR"


class CutMessage(BaseModel):
    """From the frontend to the search: a `Cut` without its samples, and whose it is.

    `options` come with a stream's first chunk.
    """

    slot: int
    ticket: int
    options: Options | None
    overheard: list[Word]
    made_at: float
    cut: tuple[int, int, int, bool, bool]
    windows: list[tuple[int, int, int, bool, bool, int, bool]]


def pack_cut(cut: Cut, key: bytes, **fields: Any) -> tuple[str, Floats]:
    """CUT and SAMPLES, in which windows that overlap share their samples.

    CUT is signed, because Triton lets any client call the search.
    """
    samples = cut.windows[0].samples if len(cut.windows) == 1 else _covered(cut.windows)
    text = CutMessage(
        cut=(cut.index, cut.received, cut.silent_until, cut.ends_turn, cut.last),
        windows=[
            (w.start, w.end, w.trusted_end, w.closes, w.ends_turn, w.silent_until, w.ends_loud)
            for w in cut.windows
        ],
        **fields,
    ).model_dump_json()
    return f"{_signature(text.encode(), key).decode()} {text}", samples


def _covered(windows: Sequence[Window]) -> Floats:
    first = min((window.start for window in windows), default=0)
    # Never no samples, because Triton does not pass tensors of size zero reliably.
    samples = np.zeros(max((window.end for window in windows), default=1) - first, np.float32)
    for window in windows:
        samples[window.start - first : window.end - first] = window.samples
    return samples


def unpack_cut(signed: bytes, samples: Floats, key: bytes) -> tuple[CutMessage, Cut]:
    signature, _, text = signed.partition(b" ")
    if not hmac.compare_digest(signature, _signature(text, key)):
        raise RequestError(f"CUT must come from the frontend: call {MODEL!r}")
    message = CutMessage.model_validate_json(text)
    first = min((start for start, *_ in message.windows), default=0)
    windows = (
        Window(*w[:-1], samples[w[0] - first : w[1] - first], w[-1]) for w in message.windows
    )
    index, received, silent_until, ends_turn, last = message.cut
    return message, Cut(index, received, tuple(windows), silent_until, ends_turn, last)


def pack_windows(windows: Sequence[Floats], due: float) -> dict[str, NDArray[Any]]:
    features, rows = _join_rows(windows), np.array([list(map(len, windows))], np.int32)
    return {"FEATURES": features, "ROWS": rows, "DUE": np.array([[due]])}


def split_rows(joined: Floats, counts: Int32s) -> list[Floats]:
    return [joined[start:end] for start, end in pairwise([0, *accumulate(counts.tolist())])]


def pack_outputs(results: Sequence[Floats | DelayedFusionError]) -> dict[str, NDArray[Any]]:
    outputs = [result for result in results if isinstance(result, np.ndarray)]
    frames = [len(result) if isinstance(result, np.ndarray) else -1 for result in results]
    errors = (pack_error(result) for result in results if isinstance(result, DelayedFusionError))
    joined = _join_rows(outputs or [np.zeros(1, np.float32)])
    parts = (
        joined,
        np.array([frames], np.int32),
        np.frombuffer(next(errors, " ").encode(), np.uint8)[None],
    )
    return dict(zip(ENCODER_OUTPUTS, parts, strict=True))


def unpack_outputs(
    joined: Floats, frames: Int32s, error: NDArray[Any]
) -> list[Floats | DelayedFusionError]:
    message, outputs = error.tobytes().decode(), split_rows(joined[0], np.maximum(frames[0], 0))
    return [
        output if count >= 0 else unpack_error(message) or ModelError(message)
        for output, count in zip(outputs, frames[0].tolist(), strict=True)
    ]


def pack_requests(requests: Sequence[ScoreRequest]) -> dict[str, Int32s | Ints]:
    parts = [[request.context, *request.continuations] for request in requests]
    tokens = _rectangle([list(chain(*row)) for row in parts], 0)
    lengths = _rectangle([list(map(len, row)) for row in parts], -1)
    owners = np.array([(request.owner, request.public_tokens) for request in requests], np.int64)
    return {"TOKENS": tokens.astype(np.int32), "LENGTHS": lengths.astype(np.int32), "OWNER": owners}


def unpack_requests(tokens: Int32s, lengths: Int32s, owners: Ints) -> list[ScoreRequest]:
    requests = []
    for ids, sizes, (owner, public) in zip(tokens, lengths, owners.tolist(), strict=True):
        bounds = [0, *accumulate(sizes[sizes >= 0].tolist())]
        context, *continuations = (ids[start:end].tolist() for start, end in pairwise(bounds))
        requests.append(ScoreRequest(context, continuations, owner, public))
    return requests


def pack_scores(scores: Sequence[Scores]) -> dict[str, NDArray[Any]]:
    log_probs = _rectangle([answer.log_probs for answer in scores], 0)
    costs = _rectangle([(len(s.log_probs), s.tokens, s.seconds) for s in scores], 0)
    errors = np.array([[answer.error.encode()] for answer in scores], object)
    return dict(zip(SCORE_OUTPUTS, (log_probs, costs, errors), strict=True))


def unpack_scores(log_probs: Float64s, costs: Float64s, errors: NDArray[Any]) -> list[Scores]:
    rows = zip(log_probs.tolist(), costs.tolist(), errors.ravel(), strict=True)
    return [
        Scores(row[: int(scored)], int(tokens), seconds, error.decode())
        for row, (scored, tokens, seconds), error in rows
    ]


def _join_rows(arrays: Sequence[Floats]) -> Floats:
    return (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[None]


def _signature(text: bytes, key: bytes) -> bytes:
    return hmac.digest(key, text, "sha256").hex().encode()


def _rectangle(rows: Sequence[Sequence[float]], padding: int) -> Float64s:
    table = np.full((len(rows), max(1, *map(len, rows))), padding, np.float64)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return table
