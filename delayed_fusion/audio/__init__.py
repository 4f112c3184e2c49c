"""From files, pipes and arrays to chunks of samples."""

from delayed_fusion.audio.reading import read_audio

__all__ = ["read_audio"]
