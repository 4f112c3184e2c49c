"""An encoder model, for servers that lack Triton's onnxruntime backend."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from delayed_fusion.acoustic.encoder import WINDOWS_AT_ONCE
from delayed_fusion.arrays import Floats, Int32s
from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.repository.loading import load_encoder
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


class _Window(NamedTuple):
    features: Floats
    length: Int32s
    reply: Reply


class EncoderModel:
    """It runs the graph in the folder of its own name. Each window is answered when it is done."""

    def initialize(self, arguments: Mapping[str, str]) -> None:
        repository, name = repository_of(arguments), arguments["model_name"]
        manifest = Manifest.read(repository)
        self._encoder = load_encoder(repository, manifest, name)
        self._shape = manifest.model.encoders[name]
        self._board = own_board()
        self._meter = self._board.meter(name)
        self._pool = ThreadPoolExecutor(WINDOWS_AT_ONCE)
        self._free_workers = threading.Semaphore(WINDOWS_AT_ONCE)

    def execute(self, requests: list[Request]) -> None:
        """It waits for a free worker, and meanwhile Triton gathers the next batch."""
        by_shape = defaultdict(list)
        for request in requests:
            reply = Reply(request)
            try:
                check_internal(request, self._board)
            except RequestError as error:
                reply(refuse(error))
                continue
            window = _Window(array(request, "FEATURES"), array(request, "LENGTH"), reply)
            by_shape[window.features.shape].append(window)
        for windows in by_shape.values():
            for first in range(0, len(windows), self._shape.max_batch):
                self._free_workers.acquire()
                running = self._pool.submit(
                    self._run, windows[first : first + self._shape.max_batch]
                )
                running.add_done_callback(lambda _: self._free_workers.release())

    def finalize(self) -> None:
        self._pool.shutdown()

    def _run(self, batch: list[_Window]) -> None:
        features = np.concatenate([window.features for window in batch])
        lengths = np.concatenate([window.length for window in batch])
        try:
            with self._meter.working(len(batch)):
                outputs, frames = self._encoder.run(features, lengths)
        except DelayedFusionError as error:
            if len(batch) == 1:
                batch[0].reply(refuse(error))
                return
            for window in batch:  # Only the window at fault may fail.
                self._run([window])
            return
        for window, output, count in zip(batch, outputs, frames, strict=True):
            window.reply(respond(**{self._shape.output_name: output[None]}, FRAMES=count[None]))
