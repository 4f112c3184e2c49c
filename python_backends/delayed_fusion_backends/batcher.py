"""The model that gathers an encoder's batches, on every backend."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from delayed_fusion.acoustic.batcher import Batcher
from delayed_fusion.acoustic.encoder import Encoder, GraphEncoder
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import (
    DelayedFusionError,
    ModelError,
    RequestError,
    UnavailableError,
    first_line,
)
from delayed_fusion.repository.layout import batcher_of
from delayed_fusion.repository.loading import load_encoder
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_backends import metrics
from delayed_fusion_backends.background import start_thread
from delayed_fusion_backends.calls import check_internal, remote_graph
from delayed_fusion_backends.messages import pack_outputs, split_rows
from delayed_fusion_backends.tensors import (
    Reply,
    Request,
    borrowed,
    own_board,
    refuse,
    repository_of,
    respond,
    scalar,
)


class BatcherModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository = repository_of(arguments)
        manifest = Manifest.read(repository)
        (name,) = (n for n in manifest.model.encoders if batcher_of(n) == arguments["model_name"])
        self._board = own_board()
        self._meter = self._board.meter(name, queues=True)
        self._counts = metrics.Counts("encoder_batches", "encoder_rows", "encoder_padding_rows")
        self._batching = manifest.batching(name)
        self._encoder = self.open_encoder(repository, manifest, name)
        self._batcher = Batcher(self._encode, self._batching)
        self._closed = threading.Event()
        self._publisher = start_thread(self._publish)

    def open_encoder(self, repository: Path, manifest: Manifest, name: str) -> Encoder:
        """A checkpoint runs in this process, and a graph in the Triton model of its name."""
        shape = manifest.model.encoders[name]
        if shape.torch_dtype:
            return load_encoder(repository, manifest, name)
        return GraphEncoder(remote_graph(self._board, name, shape), self._batching)

    def execute(self, requests: list[Request]) -> None:
        for request in requests:
            reply = Reply(request)
            try:
                check_internal(request, self._board)
            except RequestError as error:
                reply(refuse(error))
                continue
            windows = split_rows(borrowed(request, "FEATURES")[0], borrowed(request, "ROWS")[0])
            _Call(request, reply, self._batcher.submit(windows, scalar(request, "DUE")))

    def finalize(self) -> None:
        self._batcher.close()
        self._closed.set()
        self._publisher.join()
        metrics.release()

    def _encode(self, windows: Sequence[Floats]) -> list[Floats]:
        rows = list(map(len, windows))
        padding = self._batching.padded(max(rows)) * len(rows) - sum(rows)
        self._counts.add(encoder_batches=1, encoder_rows=sum(rows), encoder_padding_rows=padding)
        with self._meter.working(len(windows)):
            return self._encoder(windows)

    def _publish(self) -> None:
        while not self._closed.wait(metrics.PUBLISH_SECONDS):
            self._counts.publish()


class _Call:
    """Answers a request when the last of its windows is done. Until then it holds their memory."""

    def __init__(self, request: Request, reply: Reply, outputs: list[Future[Floats]]) -> None:
        self._request, self._reply, self._outputs = request, reply, outputs
        self._unfinished = iter(range(len(outputs) - 1, -1, -1))  # Threads may share an iterator.
        for output in outputs:
            output.add_done_callback(self._count)

    def _count(self, _: Future[Floats]) -> None:
        if next(self._unfinished):
            return
        results = [_result(output) for output in self._outputs]
        self._reply(respond(**pack_outputs(results)))
        del self._request, self._reply, self._outputs  # Or a cycle would keep them.


def _result(output: Future[Floats]) -> Floats | DelayedFusionError:
    if output.cancelled():
        return UnavailableError("the server is stopping")
    if isinstance(error := output.exception(), DelayedFusionError):
        return error
    return ModelError(f"the encoder failed: {first_line(error)}") if error else output.result()
