"""Takes the segmenter's windows to the joint search."""

from delayed_fusion.acoustic.frontend import Window
from delayed_fusion.acoustic.joiner import greedy_text
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError
from delayed_fusion.joint.search import JointSearch
from delayed_fusion.search.text_scorer import Scoring


class SegmentReader:
    def __init__(self, spec: AcousticSpec, search: JointSearch) -> None:
        self.search = search
        self._spec = spec

    def read(self, window: Window, log_probs: Floats, memories: Floats | None) -> Scoring[str]:
        """Returns the partial text, which is the CTC model's greedy reading."""
        size = self._spec.frame_samples
        for index, (start, end) in enumerate(window.segments):
            if memories is None or index >= len(memories):
                raise RequestError("a segment came without the attention encoder's output")
            last = window.last and index == len(window.segments) - 1
            frames, first = log_probs[start // size : end // size], (window.start + start) // size
            yield from self.search.decode(frames, memories[index], first, last)
        if window.closes:
            return ""
        tail = log_probs[(window.trusted_end - window.start) // size :]
        return greedy_text(tail, self._spec.vocabulary)
