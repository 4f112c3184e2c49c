"""An encoder's graph, for servers that lack Triton's onnxruntime backend."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from delayed_fusion.acoustic.batcher import BATCHES_AT_ONCE
from delayed_fusion.acoustic.encoder import Graph
from delayed_fusion.arrays import Floats, Int32s
from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.repository.loading import load_graph
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_backends.calls import check_internal
from delayed_fusion_backends.tensors import (
    Reply,
    Request,
    array,
    own_board,
    refuse,
    repository_of,
    respond,
)


class EncoderModel:
    """It runs the graph in the folder of its own name, on each batch as it comes."""

    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository, name = repository_of(arguments), arguments["model_name"]
        manifest = Manifest.read(repository)
        self._graph = self.open_graph(repository, manifest, name)
        self._outputs = manifest.model.encoders[name].output_name, "FRAMES"
        self._board = own_board()
        self._pool = ThreadPoolExecutor(BATCHES_AT_ONCE)

    def open_graph(self, repository: Path, manifest: Manifest, name: str) -> Graph:
        return load_graph(repository, manifest, name)

    def execute(self, requests: list[Request]) -> None:
        for request in requests:
            reply = Reply(request)
            try:
                check_internal(request, self._board)
            except RequestError as error:
                reply(refuse(error))
                continue
            inputs = array(request, "FEATURES"), array(request, "LENGTH")
            self._pool.submit(self._run, *inputs, reply)

    def finalize(self) -> None:
        self._pool.shutdown()

    def _run(self, features: Floats, lengths: Int32s, reply: Reply) -> None:
        try:
            outputs = self._graph(features, lengths)
        except DelayedFusionError as error:
            reply(refuse(error))
            return
        reply(respond(**dict(zip(self._outputs, outputs, strict=True))))
