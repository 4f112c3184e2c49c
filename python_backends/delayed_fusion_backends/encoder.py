"""The `encoder` model, for servers that lack Triton's onnxruntime backend."""

from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.acoustic.encoder import WINDOWS_AT_ONCE, Encoder
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.repository import ENCODER, GRAPH, Manifest
from delayed_fusion_backends.tensors import (
    Request,
    Response,
    array,
    refuse,
    repository_of,
    respond,
)

Rows = tuple[Floats, NDArray[np.int32]]


class EncoderModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        manifest = Manifest.read(repository)
        self._encoder = Encoder(repository / ENCODER / GRAPH, manifest.encoder_device)
        self._spec = manifest.acoustic
        self._pool = ThreadPoolExecutor(WINDOWS_AT_ONCE)

    def execute(self, requests: list[Request]) -> list[Response]:
        """Windows that run apart still leave together, and so share their LLM calls."""
        inputs = [(array(request, "FEATURES"), array(request, "LENGTH")) for request in requests]
        groups = defaultdict(list)
        # The longest go first, so that no long one is left to run alone at the end.
        for index in sorted(range(len(inputs)), key=lambda i: -inputs[i][0].size):
            groups[inputs[index][0].shape[1] if self._spec.pad_rows > 1 else index].append(index)
        answers = self._pool.map(self._run, ([inputs[i] for i in g] for g in groups.values()))
        outputs = dict(zip(chain(*groups.values()), chain(*answers), strict=True))
        return [
            refuse(out) if isinstance(out, Exception) else respond(LOG_PROBS=out[0], FRAMES=out[1])
            for _, out in sorted(outputs.items())
        ]

    def _run(self, inputs: list[Rows]) -> list[Rows | DelayedFusionError]:
        features, lengths = map(np.concatenate, zip(*inputs, strict=True))
        try:
            self._check(features, lengths)
            log_probs, frames = self._encoder.run(features, lengths)
        except DelayedFusionError as error:
            return [error] if len(inputs) == 1 else [self._run([one])[0] for one in inputs]
        bounds = np.cumsum([len(rows) for rows, _ in inputs])[:-1]
        return list(zip(np.split(log_probs, bounds), np.split(frames, bounds), strict=True))

    def _check(self, features: Floats, lengths: NDArray[np.int32]) -> None:
        if features.shape[1] > self._spec.max_rows:
            raise RequestError(f"FEATURES has more rows than the limit of {self._spec.max_rows}")
        if not 0 <= lengths.min() <= lengths.max() <= features.shape[1]:
            raise RequestError("LENGTH must be from 0 to the number of rows in FEATURES")
        if not np.isfinite(features).all():
            raise RequestError("FEATURES holds values that are NaN or infinite")
