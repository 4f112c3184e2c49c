"""The `frontend` model."""

from collections.abc import Mapping

import numpy as np

from delayed_fusion.acoustic.frontend import Frontend
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError
from delayed_fusion.options import Options
from delayed_fusion.repository import Manifest
from delayed_fusion_backends.messages import WindowMessage
from delayed_fusion_backends.sequences import Sequences, ends, starts
from delayed_fusion_backends.tensors import Request, Response, array, repository_of, respond, scalar


class FrontendModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        self._manifest = Manifest.read(repository_of(arguments))
        self._streams = Sequences[Frontend](arguments)

    def execute(self, requests: list[Request]) -> list[Response]:
        responses = []
        for request in requests:
            try:
                message, samples = self._push(request)
            except RequestError as error:
                self._streams.put(request, error)
                message, samples = WindowMessage(refusal=str(error)), np.empty(0, np.float32)
            features, length = self._manifest.acoustic.encoder_input(samples)
            responses.append(
                respond(
                    FEATURES=features[None],
                    LENGTH=np.array([[length]], np.int32),
                    WINDOW=message.model_dump_json(),
                )
            )
        return responses

    def _push(self, request: Request) -> tuple[WindowMessage, Floats]:
        options = None
        if starts(request):
            options = self._manifest.resolve(Options.from_json(scalar(request, "OPTIONS") or "{}"))
            frontend = Frontend(options, self._manifest.acoustic.frame_samples)
        else:
            frontend = self._streams.get(request)
        chunk = array(request, "AUDIO")[0]
        window, samples = frontend.push(chunk, ends(request), scalar(request, "OFFSET"))
        self._streams.put(request, frontend)
        return WindowMessage(window=window, options=options), samples
