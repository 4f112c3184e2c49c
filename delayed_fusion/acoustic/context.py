"""How much a model must hear around a frame to get it right."""

from pydantic import BaseModel

from delayed_fusion.options import Options

_FILE_LEFT_SECONDS, _FILE_LOOKAHEAD_SECONDS = (4.0, 7.0), 2.0


class Context(BaseModel, frozen=True):
    """Of live windows. The defaults suit any model, and cost about seven encodings of each second.

    A window starts between the `left` times before its first new frame. With steps of over a
    second they grow in proportion, up to a file's. `lookahead` is a share of the option `latency`.
    A stream that starts in speech, live or not, gets `lead_in_frames` of silence before it.
    """

    left: tuple[float, float] = _FILE_LEFT_SECONDS
    lookahead: float = 0.425
    lead_in_frames: int = 0

    def left_seconds(self, options: Options) -> tuple[float, float]:
        if not options.stream:
            return _FILE_LEFT_SECONDS
        steps = max(1.0, options.step_seconds)
        nearest, farthest = (seconds * steps for seconds in self.left)
        return min(nearest, _FILE_LEFT_SECONDS[0]), min(farthest, _FILE_LEFT_SECONDS[1])

    def lookahead_seconds(self, options: Options) -> float:
        """Audio that the encoder must have heard past a frame before the search takes it."""
        return options.latency * self.lookahead if options.stream else _FILE_LOOKAHEAD_SECONDS

    def window_seconds(self, options: Options) -> float:
        """The usual length of a live window in unbroken speech."""
        left = sum(self.left_seconds(options)) / 2
        return left + options.step_seconds + self.lookahead_seconds(options)
