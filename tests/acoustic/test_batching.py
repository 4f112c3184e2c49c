import threading
from concurrent.futures import wait

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import ModelError
from delayed_fusion.acoustic.batcher import BATCHES_AT_ONCE, Batcher
from delayed_fusion.acoustic.batching import MAX_PADDING, Batching
from delayed_fusion.acoustic.encoder import GraphEncoder

BATCHING = Batching(pad_rows=32, longest_rows=4000, longest_windows=16)


@given(st.lists(st.integers(20, 4000) | st.integers(250, 450), min_size=1, max_size=300))
def test_a_batch_holds_the_most_urgent_window_and_little_padding(rows):
    chosen = BATCHING.choose(rows)
    length = BATCHING.padded(max(rows[index] for index in chosen))
    size = length * len(chosen)
    assert chosen[0] == 0 and len(set(chosen)) == len(chosen) <= BATCHING.limit(length)
    assert length in BATCHING.lengths and size <= BATCHING.most_rows
    is_tight = sum(rows[index] for index in chosen) >= (1 - MAX_PADDING) * size
    assert is_tight or size <= BATCHING.most_rows / 16


def test_live_windows_of_many_lengths_fill_large_batches():
    draw, waiting, sizes = np.random.default_rng(0), [], []
    for _ in range(100):
        waiting += draw.integers(100, 450, 256 - len(waiting)).tolist()
        sizes.append(len(chosen := set(BATCHING.choose(waiting))))
        waiting = [rows for index, rows in enumerate(waiting) if index not in chosen]
    assert np.mean(sizes) >= 32


class Doubler:
    """A graph that refuses negative values, and that holds its first batches until told."""

    def __init__(self):
        self.batches, self.holding, self.go = [], threading.Semaphore(0), threading.Event()

    def __call__(self, features, lengths):
        self.holding.release()
        self.go.wait()
        self.batches.append(features[:, 0, 0].tolist())
        if features.min() < 0:
            raise ModelError("negative")
        return 2 * features, lengths


@pytest.fixture
def busy(request):
    """A batcher whose workers are all held up, and its graph."""
    graph, batching = Doubler(), getattr(request, "param", BATCHING)
    batcher = Batcher(GraphEncoder(graph, batching), batching)
    for _ in range(BATCHES_AT_ONCE):
        batcher.submit([window(0, 50)])
        graph.holding.acquire()
    yield batcher, graph
    graph.go.set()
    batcher.close()


def window(value, rows):
    return np.full((rows, 1), value, np.float32)


def test_windows_share_a_batch_and_only_the_one_at_fault_fails(busy):
    batcher, graph = busy
    windows = [window(1, 300), window(-2, 310), window(3, 290), window(4, 300)]
    first, bad, last, cancelled = batcher.submit(windows)
    cancelled.cancel()
    graph.go.set()
    assert np.array_equal(first.result(), 2 * windows[0])
    assert np.array_equal(last.result(), 2 * windows[2])
    assert isinstance(bad.exception(), ModelError)
    assert [1, -2, 3] in graph.batches


def test_a_window_that_is_due_goes_before_those_that_came_first(busy):
    batcher, graph = busy
    outputs = batcher.submit([window(1, 4000)] * 64) + batcher.submit([window(2, 300)] * 3, due=0)
    graph.go.set()
    wait(outputs)
    assert graph.batches.index([2, 2, 2]) < 2 * BATCHES_AT_ONCE < len(graph.batches)


@pytest.mark.parametrize("busy", [Batching()], indirect=True)
def test_a_graph_that_takes_no_padding_gets_each_window_alone(busy):
    batcher, graph = busy
    outputs = batcher.submit([window(1, 300), window(2, 300)])
    graph.go.set()
    wait(outputs)
    assert {len(batch) for batch in graph.batches} == {1}
