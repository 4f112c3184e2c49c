"""The `encoder` model, for servers that lack Triton's onnxruntime backend."""

from collections.abc import Mapping

import numpy as np

from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.errors import DelayedFusionError
from delayed_fusion.repository import ENCODER, GRAPH, Manifest
from delayed_fusion_backends.tensors import Request, Response, array, refuse, repository_of, respond


class EncoderModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        self._encoder = Encoder(repository / ENCODER / GRAPH, Manifest.read(repository).device)

    def execute(self, requests: list[Request]) -> list[Response]:
        """Triton has batched only requests of one shape."""
        features = np.concatenate([array(request, "FEATURES") for request in requests])
        lengths = [array(request, "LENGTH") for request in requests]
        try:
            log_probs, frames = self._encoder.run(features, np.concatenate(lengths))
        except DelayedFusionError as error:
            if len(requests) == 1:
                return [refuse(error)]
            return [self.execute([request])[0] for request in requests]
        bounds = np.cumsum([len(rows) for rows in lengths])[:-1]
        parts = zip(np.split(log_probs, bounds), np.split(frames, bounds), strict=True)
        return [respond(LOG_PROBS=part, FRAMES=count) for part, count in parts]
