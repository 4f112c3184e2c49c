"""Silence before a stream that starts in speech, where a model may miss the first word."""

import numpy as np

from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.windowing.window import Window

# A stream starts in speech if its first moment is this share as loud as its first second.
_MOMENT_SAMPLES, _LOUD_SHARE = SAMPLE_RATE // 12, 0.2
# The silence's frames are taken out again from so many times their number.
_REACH = 3
_SURE_NATS = 0.05


def with_lead_in(window: Window, spec: AcousticSpec) -> Floats:
    """The samples for the encoder."""
    count = _frames(window, spec)
    return np.pad(window.samples, (count * spec.frame_samples, 0)) if count else window.samples


def without_lead_in(frames: Frames, window: Window, spec: AcousticSpec) -> Frames:
    """A label may come before its sound, so the frames that go are the first sure blanks."""
    if not (count := _frames(window, spec)):
        return frames
    doubts = np.maximum(-frames[: _REACH * count].log_probs_of(spec.blank), _SURE_NATS)
    blanks = doubts.argsort(kind="stable")[:count]
    labels = np.delete(frames.labels, blanks, 0) if len(frames.labels) > 1 else frames.labels
    return Frames(np.delete(frames.log_probs, blanks, 0), labels)


def _frames(window: Window, spec: AcousticSpec) -> int:
    if window.start or not spec.context.lead_in_frames:
        return 0
    moment, second = (
        window.samples[:end].std(dtype=float) for end in (_MOMENT_SAMPLES, SAMPLE_RATE)
    )
    return spec.context.lead_in_frames if moment > _LOUD_SHARE * second else 0
