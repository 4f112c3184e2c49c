"""What `evaluate` and `tune` share: an engine with cached encoder outputs, and resumable runs."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from delayed_fusion.arrays import Floats
from delayed_fusion.evaluation.datasets import Utterance
from delayed_fusion.evaluation.encoder_cache import CachedEncoder
from delayed_fusion.evaluation.runs import Decoded, decode_all
from delayed_fusion.evaluation.scoring import Normalizer
from delayed_fusion.options import Options
from delayed_fusion_cli.console import progress_bar
from delayed_fusion_cli.engines import open_engine
from delayed_fusion_export import Recipe
from delayed_fusion_export.store import cache_root, identity

if TYPE_CHECKING:
    from delayed_fusion import Recognizer
    from delayed_fusion_client import Client, Connection

Dataset = Annotated[
    Path,
    typer.Argument(
        metavar="MANIFEST",
        help="A NeMo JSONL, a Common Voice TSV, or a Kaldi or LibriSpeech folder.",
    ),
]
NormalizerFlag = Annotated[Normalizer, typer.Option(help="Applied to both sides before counting.")]


class Bench:
    """Runs are journalled until the whole command has succeeded, so that a stopped one resumes."""

    def __init__(self, engine: "Client | Recognizer", url: str | None) -> None:
        self.engine = engine
        self.journals: list[Path] = []
        self._identity: object = url
        self._encoders: list[CachedEncoder] = []
        self._local = None
        if not url:
            from delayed_fusion import Recognizer
            from delayed_fusion.repository import ATTENTION_ENCODER, ENCODER

            assert isinstance(engine, Recognizer)
            self._local, self._identity = engine, identity(str(engine.repository))
            engine.overlaps = False  # So that times add up, with and without the cache.
            engine.encoder = self._cached(engine.encoder, engine.repository / ENCODER)
            if engine.manifest.attention:
                graph = engine.repository / ATTENTION_ENCODER
                engine.attention_encoder = self._cached(engine.attention_encoder, graph)

    def decode(self, name: str, utterances: Sequence[Utterance], options: Options) -> list[Decoded]:
        if self._local and self._local.manifest.resolve(options).uses_llm:
            _ = self._local.llm  # Loaded here, and so not on the clock.
        files = [(str(u.audio.resolve()), u.audio.stat().st_mtime_ns) for u in utterances]
        journal = cache_root() / "journals" / _digest((self._identity, options.to_json(), files))
        journal.parent.mkdir(parents=True, exist_ok=True)
        self.journals.append(journal)
        with progress_bar() as progress:
            rows = decode_all(self.engine, utterances, options, journal, self._clock)
            return list(progress.track(rows, total=len(utterances), description=name))

    def _cached(self, encoder: Callable[[Floats, int], Floats], graph: Path) -> CachedEncoder:
        folder = cache_root() / "encoded" / _digest(identity(str(graph)))
        self._encoders.append(CachedEncoder(encoder, folder))
        return self._encoders[-1]

    def _clock(self) -> float:
        return time.perf_counter() + sum(encoder.seconds_saved for encoder in self._encoders)


@contextmanager
def open_bench(
    server: "Connection | None", repository: Path | None, recipe: Recipe
) -> Iterator[Bench]:
    with open_engine(server, repository, recipe) as engine:
        yield (bench := Bench(engine, server.url if server else None))
    for journal in bench.journals:
        journal.unlink(missing_ok=True)


def _digest(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]
