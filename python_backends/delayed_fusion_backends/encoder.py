"""The `encoder` model, for servers that lack Triton's onnxruntime backend."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.repository import ENCODER, GRAPH, Manifest
from delayed_fusion_backends.tensors import (
    Request,
    Response,
    array,
    refuse,
    repository_of,
    respond,
    shape,
)


class EncoderModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        manifest = Manifest.read(repository)
        self._encoder = Encoder(repository / ENCODER / GRAPH, manifest.device)
        self._batches = manifest.acoustic.pad_rows > 1

    def execute(self, requests: list[Request]) -> list[Response]:
        """Windows that run one by one still leave together, and so share their LLM calls."""
        groups = defaultdict(list)
        for index, request in enumerate(requests):
            groups[shape(request, "FEATURES")[1] if self._batches else index].append(index)
        responses: dict[int, Response] = {}
        for group in groups.values():
            responses.update(zip(group, self._run([requests[i] for i in group]), strict=True))
        return [responses[index] for index in range(len(requests))]

    def _run(self, requests: list[Request]) -> list[Response]:
        features = np.concatenate([array(request, "FEATURES") for request in requests])
        lengths = [array(request, "LENGTH") for request in requests]
        try:
            log_probs, frames = self._encoder.run(features, np.concatenate(lengths))
        except DelayedFusionError as error:
            if len(requests) == 1:
                return [refuse(error)]
            return [self._run([request])[0] for request in requests]
        bounds = np.cumsum([len(rows) for rows in lengths])[:-1]
        parts = zip(np.split(log_probs, bounds), np.split(frames, bounds), strict=True)
        return [respond(LOG_PROBS=part, FRAMES=count) for part, count in parts]
