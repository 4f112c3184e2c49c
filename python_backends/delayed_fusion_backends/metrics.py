"""Our Prometheus metrics, which Triton serves beside its own."""

from functools import cache
from typing import Any

import triton_python_backend_utils as triton

from delayed_fusion.wire import METRIC_PREFIX

# Prometheus's convention gives the kind: a counter ends in _total.
_DESCRIPTIONS = {
    "live_streams": "Streams that have started, and have not ended or failed",
    "audio_seconds_total": "Audio received",
    "chunks_received_total": "Chunks that have reached the frontend",
    "chunks_answered_total": "Chunks that have left the search",
    "streams_refused_total": "Streams turned away because the server was full or draining",
    "streams_evicted_total": "Streams dropped for being idle",
    "last_window_timestamp_seconds": "When the newest window to reach the search was made",
    "llm_calls_total": "Batches of requests that the LLM has answered",
    "llm_tokens_total": "Tokens that the LLM has computed",
    "llm_cache_hits_total": "Requested tokens that the LLM did not have to compute",
    "llm_cache_evictions_total": "Tokens evicted from the LLM's cache",
    "llm_cache_use_ratio": "The share of the LLM's cache that is filled",
}
_DELAY_BUCKETS = [0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 20]
# Triton wants a family to outlive its metrics.
_families: list[Any] = []


@cache
def metric(name: str) -> Any:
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


def count(**amounts: float) -> None:
    for name, amount in amounts.items():
        metric(f"{name}_total").increment(amount)


def release() -> None:
    """Call it as a model is finalized, while Triton still answers."""
    metric.cache_clear()
    finalization_delay.cache_clear()
    _families.clear()
