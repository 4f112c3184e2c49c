"""Our Prometheus metrics, which Triton serves beside its own.

Only one thread at a time may publish: two that change one metric can crash Triton 2.51.
"""

import threading
from collections import defaultdict
from functools import cache
from typing import Any

import triton_python_backend_utils as triton

from delayed_fusion.wire import METRIC_PREFIX

# Prometheus's convention gives the kind: a counter ends in _total.
_DESCRIPTIONS = {
    "ready": "1, or 0 while the server drains or a model hangs",
    "live_streams": "Streams that have started, and have not ended or failed",
    "audio_seconds_total": "Audio received",
    "chunks_received_total": "Chunks that have reached the frontend",
    "chunks_answered_total": "Chunks that have been answered, or refused",
    "streams_refused_total": "Streams turned away when the server was full, overloaded or draining",
    "streams_failed_total": "Streams whose first request was invalid",
    "streams_evicted_total": "Streams dropped for being idle",
    "live_load_ratio": "The share of the encoder's time that live streams have reserved",
    "live_lag_ratio": "The time that a live chunk typically takes, as a share of its step",
    "windows_total": "Windows that have been encoded",
    "encoder_batches_total": "Batches that the encoders have run",
    "encoder_rows_total": "Rows of input in those batches, without their padding",
    "encoder_padding_rows_total": "Rows of padding in those batches",
    "encoder_queue_seconds_total": "Time that windows have waited for the encoder",
    "last_window_timestamp_seconds": "When the newest window to reach the search was made",
    "llm_calls_total": "Batches of requests that the LLM has answered",
    "llm_tokens_total": "Tokens that the LLM has computed",
    "llm_cache_hits_total": "Requested tokens that the LLM did not have to compute",
    "llm_cache_evictions_total": "Tokens evicted from the LLM's cache",
    "llm_cache_use_ratio": "The share of the LLM's cache that is filled",
}
PUBLISH_SECONDS = 0.25
_DELAY_BUCKETS = [0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 20]
# Triton wants a family to outlive its metrics.
_families: list[Any] = []


@cache
def _metric(name: str) -> Any:
    """The same name is the same metric in every model's process."""
    kinds = triton.MetricFamily
    kind = kinds.COUNTER if name.endswith("_total") else kinds.GAUGE
    _families.append(triton.MetricFamily(METRIC_PREFIX + name, _DESCRIPTIONS[name], kind))
    return _families[-1].Metric(labels={})


@cache
def finalization_delay() -> Any:
    name = f"{METRIC_PREFIX}finalization_delay_seconds"
    meaning = "From a live word's end until it is final, if audio comes at real time"
    _families.append(triton.MetricFamily(name, meaning, triton.MetricFamily.HISTOGRAM))
    return _families[-1].Metric(labels={}, buckets=_DELAY_BUCKETS)


class Counts:
    """Counters that any thread may add to. Each change to a metric is a call to Triton's process,
    so they are gathered until `publish`.
    """

    def __init__(self, *names: str) -> None:
        self._lock = threading.Lock()
        self._added: defaultdict[str, float] = defaultdict(float)
        for name in names:
            _metric(f"{name}_total").increment(0)

    def add(self, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._added[name] += amount

    def publish(self) -> None:
        with self._lock:
            added, self._added = self._added, defaultdict(float)
        for name, amount in added.items():
            if amount:
                _metric(f"{name}_total").increment(amount)


class Gauges:
    """Gauges, of which Triton is told only when they change."""

    def __init__(self) -> None:
        self._values: dict[str, float] = {}

    def set(self, **values: float) -> None:
        for name, value in values.items() - self._values.items():
            _metric(name).set(value)
        self._values |= values

    def set_share(self, **values: float) -> None:
        """Of a gauge that is the sum over a model's processes."""
        for name, value in values.items() - self._values.items():
            _metric(name).increment(value - self._values.get(name, 0))
        self._values |= values


def release() -> None:
    """Call it as a model is finalized, while Triton still answers."""
    _metric.cache_clear()
    finalization_delay.cache_clear()
    _families.clear()
