"""Holds an encoder's graph or engine against what it was made from, on real speech."""

from collections.abc import Callable, Sequence
from importlib.resources import as_file, files

import numpy as np

from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import read_audio
from delayed_fusion.errors import ModelError

# Mean total variation distance between the two models' frame posteriors.
TOLERANCE = {"fp32": 1e-3, "fp16": 0.01, "int8": 0.05}


def check_clips() -> list[Floats]:
    with as_file(files("delayed_fusion_export") / "check.flac") as path:
        speech = read_audio(path)
    return [speech, speech[: len(speech) * 2 // 3]]


def check_encoder(
    encoder: Callable[[Floats, int], Floats],
    spec: AcousticSpec,
    expected: Sequence[Floats],
    precision: str,
    name: str,
) -> None:
    """`expected` holds the original's posteriors for each of `check_clips`."""
    for clip, posteriors in zip(check_clips(), expected, strict=True):
        ours = np.exp(encoder(*spec.padded_features(clip)))
        frames = min(len(ours), len(posteriors))
        distance = np.abs(ours[:frames] - posteriors[:frames]).sum(axis=1).mean() / 2
        check_distance(distance if len(posteriors) - len(ours) in (0, 1) else 1, precision, name)


def check_distance(distance: float, precision: str, name: str) -> None:
    if not distance < TOLERANCE[precision]:
        raise ModelError(
            f"{name} is {distance:.2g} away from the original,"
            f" past the limit of {TOLERANCE[precision]}"
        )
