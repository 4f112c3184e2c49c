"""Replays a computation's kernels with one launch. The encoder and the LLM both run so."""

from collections.abc import Callable

import torch


class CudaGraphs:
    """Graphs that share their scratch memory, so they run one after another, on one stream.

    A computation reads and writes tensors that outlive it, and `replay` must find them in place.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._memory = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)
        self._graphs: dict[object, torch.cuda.CUDAGraph] = {}

    def replay(self, shape: object, compute: Callable[[], object]) -> None:
        """The first call with a `shape` runs `compute` and captures it. Later ones ignore it."""
        if graph := self._graphs.get(shape):
            graph.replay()
            return
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            compute()  # Kernels choose their workspaces on first use, which no capture allows.
            # Not `torch.cuda.graph`, which collects garbage and empties the cache each time.
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self._memory, capture_error_mode="thread_local")
            try:
                compute()
            finally:
                graph.capture_end()
        current.wait_stream(self._stream)
        self._graphs[shape] = graph


def await_device(device: torch.device) -> Callable[[], None]:
    """Call the result to sleep until the work queued so far is done. CUDA's own waits spin."""
    done = torch.cuda.Event(blocking=True)
    done.record(torch.cuda.current_stream(device))
    return done.synchronize
