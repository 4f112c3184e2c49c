"""What `evaluate` and `tune` share: an engine with cached encoder outputs, and resumable runs."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from delayed_fusion.evaluation.datasets import Utterance
from delayed_fusion.evaluation.encoder_cache import CachedEncoder
from delayed_fusion.evaluation.normalizers import Normalizer
from delayed_fusion.evaluation.runs import Decoded, decode_all
from delayed_fusion.options import Options
from delayed_fusion.session import Engine
from delayed_fusion_cli.console import progress_bar
from delayed_fusion_cli.engines import choose_repository, open_client
from delayed_fusion_export import Recipe
from delayed_fusion_export.store import cache_root, identity

if TYPE_CHECKING:
    from delayed_fusion_client import Connection

MANIFEST_HELP = "A NeMo JSONL, a CSV or TSV, or a folder: Kaldi, LibriSpeech, or audio with .txt."
NormalizerFlag = Annotated[Normalizer, typer.Option(help="Applied to both sides before counting.")]


class Bench:
    """Runs are journalled until the whole command has succeeded, so that a stopped one resumes.

    It resumes only with the same `models`, which is whatever tells those of `engine` from others.
    """

    def __init__(
        self, engine: Engine, models: object, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.engine = engine
        self._journals: list[Path] = []
        self._models, self._clock = models, clock

    def decode(self, name: str, utterances: Sequence[Utterance], options: Options) -> list[Decoded]:
        clips = [
            (str(u.audio.resolve()), u.audio.stat().st_mtime_ns, u.offset, u.duration)
            for u in utterances
        ]
        run = self._models, options.model_dump_json(exclude_unset=True), clips
        journal = cache_root() / "journals" / _digest(run)
        journal.parent.mkdir(parents=True, exist_ok=True)
        self._journals.append(journal)
        with progress_bar() as progress:
            rows = decode_all(self.engine, utterances, options, journal, self._clock)
            return list(progress.track(rows, total=len(utterances), description=name))

    def forget_runs(self) -> None:
        for journal in self._journals:
            journal.unlink(missing_ok=True)


@contextmanager
def open_bench(
    server: "Connection | None", repository: Path | None, recipe: Recipe
) -> Iterator[Bench]:
    if server:
        client = open_client(server, repository, recipe)
        with client:
            yield (bench := Bench(client, client.status().fingerprint))
    else:
        bench = _local_bench(choose_repository(repository, recipe))
        with bench.engine:
            yield bench
    bench.forget_runs()


def cached_encoders(repository: Path) -> dict[str, CachedEncoder]:
    from delayed_fusion.repository.layout import checkpoint_folder, encoder_folder
    from delayed_fusion.repository.loading import load_encoder
    from delayed_fusion.repository.manifest import Manifest

    manifest = Manifest.read(repository)

    def cached(name: str) -> CachedEncoder:
        """Exports that share an encoder share its outputs."""
        folders = (repository / place(name) for place in (encoder_folder, checkpoint_folder))
        key = _digest([identity(str(folder)) for folder in folders if folder.exists()])
        return CachedEncoder(
            load_encoder(repository, manifest, name), cache_root() / "encoded" / key
        )

    return {name: cached(name) for name in manifest.model.encoders}


def _local_bench(repository: Path) -> Bench:
    """Its clock counts what the encoders first took, and not the loading of any model."""
    from delayed_fusion import Recognizer
    from delayed_fusion.repository.loading import load_llm
    from delayed_fusion.repository.manifest import Manifest

    manifest, encoders = Manifest.read(repository), cached_encoders(repository)
    score = load_llm(repository, manifest).score if manifest.llm_spec else None
    # With no overlap, times add up the same with and without the cache.
    engine = Recognizer(repository, encoders=encoders, score=score, overlap=False)

    def clock() -> float:
        return time.perf_counter() + sum(encoder.seconds_saved for encoder in encoders.values())

    return Bench(engine, identity(str(repository)), clock)


def _digest(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]
