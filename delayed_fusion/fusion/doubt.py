"""How unsure the acoustic model has lately been, which tells how much the LLM should count."""

from collections import deque
from collections.abc import Iterable
from math import fsum

# In nats a label. Clear speech has a third of this, and a strong accent or a far microphone twice.
USUAL_NATS = 0.08
_REMEMBERED_LABELS, _ASSUMED_LABELS, _MOST = 64, 3, 4.0


class Doubt:
    """Follows one stream."""

    def __init__(self) -> None:
        self._log_probs = deque([-USUAL_NATS] * _ASSUMED_LABELS, _REMEMBERED_LABELS)

    def hear(self, log_probs: Iterable[float]) -> None:
        """Take the best log-probability of each frame whose best label has a sound."""
        self._log_probs += log_probs

    @property
    def level(self) -> float:
        """As a multiple of the usual."""
        return min(-fsum(self._log_probs) / len(self._log_probs) / USUAL_NATS, _MOST)
