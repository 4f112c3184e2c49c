"""Decodes a dataset with one system, and takes up a stopped run where it was."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.evaluation.datasets import Utterance
from delayed_fusion.options import Options
from delayed_fusion.results import Stats
from delayed_fusion.session import Engine


@dataclass(frozen=True)
class Decoded:
    """`seconds` is the wall time since the utterance before, so that they sum to the run's."""

    text: str
    stats: Stats
    seconds: float


_DECODED = TypeAdapter(Decoded)


def decode_all(
    engine: Engine,
    utterances: Sequence[Utterance],
    options: Options,
    journal: Path | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> Iterator[Decoded]:
    """Each utterance's result, in order. One that fails ends the run, and is never left out."""
    lines = journal.read_bytes().splitlines(keepends=True) if journal and journal.exists() else []
    done: list[Decoded] = []
    with suppress(ValidationError):  # The last line of a run that was killed.
        for line in lines:
            done.append(_DECODED.validate_json(line))
    if journal:
        journal.write_bytes(b"".join(_DECODED.dump_json(row) + b"\n" for row in done))
    yield from done

    rest = utterances[len(done) :]
    started = clock()
    for utterance, result in zip(
        rest, engine.transcribe_many([u.clip for u in rest], options), strict=True
    ):
        if isinstance(result, DelayedFusionError):
            raise type(result)(f"{utterance.origin}: {result}")
        decoded = Decoded(result.text, result.stats, (now := clock()) - started)
        started = now
        if journal:
            with journal.open("ab") as file:
                file.write(_DECODED.dump_json(decoded) + b"\n")
        yield decoded
