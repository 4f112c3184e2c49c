"""What the scorer and the search need to know of an LLM."""

from dataclasses import dataclass

from delayed_fusion.errors import ModelError

DEFAULT_CACHE_MEGABYTES = {"cpu": 256, "cuda": 4096}


@dataclass(frozen=True)
class LlmSpec:
    """`max_tokens` bounds one sequence; `start_token` opens every sequence."""

    layers: int
    kv_heads: int
    head_size: int
    hidden_size: int
    vocabulary_size: int
    max_tokens: int
    start_token: int

    def slots(self, megabytes: float, value_bytes: int) -> int:
        """How many tokens fit in a budget, when a key or value takes `value_bytes`."""
        keys_and_values = 2 * self.layers * self.kv_heads * self.head_size * value_bytes
        slot_bytes = keys_and_values + 4 * (self.hidden_size + 1)
        slots = int(megabytes * 2**20) // slot_bytes - 1  # One more is the scratch slot.
        if slots < self.max_tokens:
            needed = (self.max_tokens + 1) * slot_bytes // 2**20 + 1
            raise ModelError(f"this LLM needs a cache of {needed} MB or more, not {megabytes:g}")
        return slots
