"""Keeps encoder outputs on disk, so that comparing and tuning systems pays for them once."""

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.arrays import Floats


class CachedEncoder:
    """`seconds_saved` is what the hits once took, less what the cache itself has cost."""

    def __init__(self, encoder: Encoder, folder: Path) -> None:
        self.seconds_saved = 0.0
        self._encoder = encoder
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, windows: Sequence[Floats]) -> list[Floats]:
        return list(map(self._encode, windows))

    def _encode(self, features: Floats) -> Floats:
        started = time.perf_counter()
        path = self._folder / f"{hashlib.sha256(features.tobytes()).hexdigest()}.npz"
        if path.exists():
            with np.load(path) as stored:
                log_probs, seconds = stored["log_probs"], float(stored["seconds"])
        else:
            before = time.perf_counter()
            (log_probs,) = self._encoder([features])
            seconds = time.perf_counter() - before
            with NamedTemporaryFile(dir=self._folder, delete=False) as draft:
                np.savez(draft, log_probs=log_probs, seconds=seconds)
            Path(draft.name).replace(path)
        self.seconds_saved += seconds - (time.perf_counter() - started)
        return np.asarray(log_probs)
