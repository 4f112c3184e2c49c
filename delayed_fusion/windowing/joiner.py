"""Joins overlapping windows of log-probabilities by what they say, not by time.

Two windows put the same label up to several frames apart, so a cut at a fixed frame doubles or
drops labels.
"""

import math
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from delayed_fusion import script
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.greedy import Run, greedy_runs
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.windowing.window import Window

_COMPARED_SECONDS = 1.5
_DRIFT_SECONDS = 0.5


class Joined(NamedTuple):
    """A window's new frames, and the greedy text of the look-ahead after them.

    It is `paused` if the window ends in silence, so that no word is under way.
    """

    frames: Frames
    first_frame: int
    tail: str
    paused: bool


class Joiner:
    """Follows one stream's windows. `pause_seconds` with no letter end a phrase, as a turn does."""

    def __init__(
        self, spec: AcousticSpec, pause_seconds: float, turn_silence: float = math.inf
    ) -> None:
        self._spec = spec
        self._compared = round(_COMPARED_SECONDS / spec.frame_seconds)
        self._drift = round(_DRIFT_SECONDS / spec.frame_seconds)
        self._pause_seconds, self._turn_silence = pause_seconds, turn_silence
        self._seam = 0  # The search has had the frames before this one.
        self._before: list[Run] = []  # The last labels that it has had.
        self._after: list[Run] = []  # What the last window saw past the seam.
        self._spoken_until = 0
        self._overlaps = False

    def spoken_frames(self, window: Window) -> int:
        """How many of a window's frames lie before the end of the last word that was taken."""
        return self._spoken_until - window.start // self._spec.frame_samples

    def join(self, window: Window, frames: Frames) -> Joined:
        spec = self._spec
        first = window.start // spec.frame_samples
        end = first + len(frames)
        runs = greedy_runs(frames, first, spec.blank)
        if not self._overlaps:
            self._seam, self._before = first, []
        resume = self._resume(runs, first, end) if self._seam > first else first

        letters = (run.end for run in runs if spec.vocabulary.is_spoken[run.label])
        spoken_until = max(letters, default=first)
        seconds = min(self._pause_seconds, window.pause_seconds(self._turn_silence))
        pause = max(2, math.ceil(seconds / spec.frame_seconds))
        paused = end - spoken_until >= pause
        limit = min(end, window.trusted_end // spec.frame_samples)
        if window.closes:
            seam = end
        elif paused:  # The silence is all the look-ahead that the last word needs.
            seam = max(resume, limit - self._drift, spoken_until + pause // 2)
        else:
            seam = self._quiet_frame(frames, first, resume, limit)
        taken = self._before + [run for run in runs if resume <= run.start < seam]
        spoken = (run.end for run in reversed(taken) if spec.vocabulary.is_spoken[run.label])
        self._spoken_until = next(spoken, self._spoken_until)
        self._before = [run for run in taken if run.start >= seam - self._compared]
        self._after = [run for run in runs if run.start >= seam]
        self._seam, self._overlaps = seam, not window.closes
        if paused:
            # A model may put a sentence's mark in the window's last frame, so the search gets all.
            # The seam stays, because a later window may hear a word in what seemed a pause.
            # So the search must find no word past the seam, or that word would come twice.
            rest = frames[resume - first :].without(spec.vocabulary.is_spoken, seam - resume)
            return Joined(rest, resume, "", paused)
        return Joined(
            frames[resume - first : seam - first], resume, self._spell(self._after), paused
        )

    def _resume(self, runs: list[Run], first: int, end: int) -> int:
        """The frame of the new window that stands where the seam stood in the old one."""
        seam = self._seam
        near = [run for run in runs if abs(run.start - seam) <= self._compared]
        before, has_mark = self._said(self._before), self._ends_in_mark(self._before)
        after = self._said([run for run in self._after if run.start <= seam + self._compared])
        gaps = zip(
            [first, *(run.end for run in near)], [*(run.start for run in near), end], strict=True
        )
        choices = []
        for cut, (gap_start, gap_end) in enumerate(gaps):
            frame = min(max(seam, gap_start), gap_end)
            if abs(frame - seam) <= self._drift:
                edits = Levenshtein.distance(before, self._said(near[:cut]))
                edits += Levenshtein.distance(after, self._said(near[cut:]))
                # A mark at the seam is taken from one window, and never from both or neither.
                slips = self._ends_in_mark(near[:cut]) != has_mark
                choices.append((edits, slips, abs(frame - seam), frame))
        return min(choices)[-1] if choices else min(seam, end)

    def _quiet_frame(self, frames: Frames, first: int, resume: int, limit: int) -> int:
        """A seam just after a sure blank near `limit`, where no label can be cut in two."""
        earliest = max(resume, limit - self._drift)
        if earliest >= limit:
            return resume
        blanks = frames[earliest - first : limit - first].log_probs_of(self._spec.blank)
        return limit - int(np.minimum(blanks[::-1], -0.01).argmax())

    def _ends_in_mark(self, runs: list[Run]) -> bool:
        return self._spell(runs[-1:]).endswith(tuple(script.MARKS))

    def _said(self, runs: list[Run]) -> str:
        return script.fold(self._spell(runs))

    def _spell(self, runs: list[Run]) -> str:
        return self._spec.vocabulary.spell([run.label for run in runs])
