"""Holds an encoder's graph or engine against what it was made from, on real speech."""

from collections.abc import Sequence
from importlib.resources import as_file, files

import numpy as np

from delayed_fusion.acoustic.encoder import Encoder
from delayed_fusion.acoustic.frames import Frames
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import read_audio
from delayed_fusion.errors import ModelError

# Mean total variation distance between the two models' frame posteriors.
TOLERANCE = {"fp32": 1e-3, "fp16": 0.01, "bf16": 0.03, "int8": 0.05}


def check_clips() -> list[Floats]:
    with as_file(files("delayed_fusion_export") / "check.flac") as path:
        speech = read_audio(path)
    return [speech, speech[: len(speech) * 2 // 3]]


def check_encoder(
    encoder: Encoder,
    spec: AcousticSpec,
    expected: Sequence[Floats],
    precision: str,
    name: str,
) -> None:
    """`expected` holds the original's posteriors for each of `check_clips`."""
    for clip, posteriors in zip(check_clips(), expected, strict=True):
        check_distance(distance_on(clip, encoder, spec, posteriors), precision, name)


def distance_on(clip: Floats, encoder: Encoder, spec: AcousticSpec, posteriors: Floats) -> float:
    """The labels that the encoder has not kept count as one."""
    ours = Frames.of(*encoder([spec.features_of(clip)]))
    if len(posteriors) - len(ours) not in (0, 1):
        return 1.0
    labels = np.broadcast_to(ours.labels, ours.log_probs.shape)
    gaps = np.exp(ours.log_probs) - np.take_along_axis(posteriors[: len(ours)], labels, axis=1)
    return float((np.abs(gaps).sum(axis=1) + np.abs(gaps.sum(axis=1))).mean() / 2)


def check_distance(distance: float, precision: str, name: str) -> None:
    if not distance < TOLERANCE[precision]:
        raise ModelError(
            f"{name} is {distance:.2g} away from the original,"
            f" past the limit of {TOLERANCE[precision]}"
        )
