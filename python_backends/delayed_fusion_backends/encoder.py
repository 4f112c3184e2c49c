"""The encoder models, for servers that lack Triton's onnxruntime backend."""

from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.acoustic.encoder import WINDOWS_AT_ONCE, Encoder
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.joint.segmenter import MAX_SEGMENTS
from delayed_fusion.repository import ATTENTION_ENCODER, ENCODER, GRAPH, Manifest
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
    graph, output = ENCODER, "LOG_PROBS"

    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        manifest = Manifest.read(repository)
        self._encoder = Encoder(repository / self.graph / GRAPH, manifest.encoder_device)
        self._max_rows, self._batches = self._limits(manifest)
        self._pool = ThreadPoolExecutor(WINDOWS_AT_ONCE)

    def execute(self, requests: list[Request]) -> list[Response]:
        """Windows that run apart still leave together, and so share their LLM calls."""
        inputs = [(array(request, "FEATURES"), array(request, "LENGTH")) for request in requests]
        groups = defaultdict(list)
        # The longest go first, so that no long one is left to run alone at the end.
        for index in sorted(range(len(inputs)), key=lambda i: -inputs[i][0].size):
            groups[inputs[index][0].shape[1] if self._batches else index].append(index)
        answers = self._pool.map(self._run, ([inputs[i] for i in g] for g in groups.values()))
        outputs = dict(zip(chain(*groups.values()), chain(*answers), strict=True))
        return [
            refuse(out)
            if isinstance(out, Exception)
            else respond(**{self.output: out[0]}, FRAMES=out[1])
            for _, out in sorted(outputs.items())
        ]

    def _limits(self, manifest: Manifest) -> tuple[int, bool]:
        """The most rows, and whether windows of one length may run together."""
        return manifest.acoustic.max_rows, manifest.acoustic.max_batch > 1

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
        if features.shape[1] > self._max_rows:
            raise RequestError(f"FEATURES has more rows than the limit of {self._max_rows}")
        if not 0 <= lengths.min() <= lengths.max() <= features.shape[1]:
            raise RequestError("LENGTH must be from 0 to the number of rows in FEATURES")
        if not np.isfinite(features).all():
            raise RequestError("FEATURES holds values that are NaN or infinite")


class AttentionEncoderModel(EncoderModel):
    graph, output = ATTENTION_ENCODER, "MEMORY"

    def _limits(self, manifest: Manifest) -> tuple[int, bool]:
        return MAX_SEGMENTS, False
