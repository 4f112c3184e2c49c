"""Takes out the words that a CTC model writes for a sneeze, a bark or a bar of music.

Neither the model nor the voice detector is right by itself: the detector takes a sneeze for speech,
and misses a soft "okay". So it is asked only about a short, lone phrase that the model doubts.
"""

import numpy as np

from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.greedy import Run, greedy_runs
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.acoustic.voice import FRAME_SAMPLES, voice_probabilities
from delayed_fusion.arrays import Floats
from delayed_fusion.options import SAMPLE_RATE

_GAP_SECONDS, _LONGEST_SECONDS = 0.95, 2.0
# The detector settles during the first time before a phrase, and judges the second around it.
_LEAD_SECONDS, _MARGIN_SECONDS = 2.0, 0.32
# If a phrase's mean label probability is below the first number, then the detector must be above
# the second for at least the third, in seconds.
_TESTS = (0.93, 0.5, 0.12), (0.55, 0.75, 0.12), (0.4, 0.9, 0.18)


def without_nonspeech(
    frames: Frames, samples: Floats, spec: AcousticSpec, judged: int = 0
) -> Frames:
    """One window's frames, with a sure blank in place of each phrase that is not speech.

    A phrase that begins in the first `judged` frames has been taken for speech before.
    """
    phrases = _phrases(frames, spec)
    new = (runs for runs in phrases if runs[0].start >= judged)
    false = [runs for runs in new if not _is_speech(runs, frames, samples, spec)]
    if phrases and not false:
        return frames
    reach = round(_GAP_SECONDS / 2 / spec.frame_seconds)
    spans = [slice(max(0, runs[0].start - reach), runs[-1].end + reach) for runs in false]
    # With no phrase left, a bonus for words must not make one of nothing.
    return frames.certain_of(spec.blank, spans if len(false) < len(phrases) else [slice(None)])


def _phrases(frames: Frames, spec: AcousticSpec) -> list[list[Run]]:
    phrases: list[list[Run]] = []
    for run in greedy_runs(frames, 0, spec.blank):
        if spec.vocabulary.is_spoken[run.label]:
            if not phrases or (run.start - phrases[-1][-1].end) * spec.frame_seconds > _GAP_SECONDS:
                phrases.append([])
            phrases[-1].append(run)
    return phrases


def _is_speech(runs: list[Run], frames: Frames, samples: Floats, spec: AcousticSpec) -> bool:
    start, end = runs[0].start * spec.frame_seconds, runs[-1].end * spec.frame_seconds
    if end - start > _LONGEST_SECONDS:
        return True
    confidence = np.exp([frames.log_probs[run.start : run.end].max() for run in runs]).mean()
    if not (tests := [test for test in _TESTS if confidence < test[0]]):
        return True
    first = max(0, round((start - _LEAD_SECONDS) * SAMPLE_RATE))
    voice = voice_probabilities(samples[first : round((end + _MARGIN_SECONDS) * SAMPLE_RATE)])
    voice = voice[max(0, round((start - _MARGIN_SECONDS) * SAMPLE_RATE) - first) // FRAME_SAMPLES :]
    return all(
        (voice > sure).sum() * FRAME_SAMPLES >= seconds * SAMPLE_RATE for _, sure, seconds in tests
    )
