"""One stream of audio, the same in this process and on a server."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.chunking import Audio, as_samples, chunks
from delayed_fusion.errors import DelayedFusionError, RequestError
from delayed_fusion.options import IN_FLIGHT, Options
from delayed_fusion.results import Transcript, Update

OnUpdate = Callable[[int, Update], object]
"""Called with the index of an input, and each update of it."""


class Closing(ABC):
    """What holds threads, or a place on a server. `with` closes it."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Session(Closing):
    """One stream. Closing it before its last chunk drops the words that are not yet final."""

    @abstractmethod
    def send(self, chunk: Floats, last: bool = False, end_turn: bool = False) -> Update:
        """Decode the next mono samples, of any length up to 120 s.

        `end_turn` makes all the text so far final, and `last` also ends the stream. After the
        last chunk, or an error, the session takes no more.
        """


class SessionState:
    """Whether a session still takes chunks. One that has failed has a gap, so it does not."""

    def __init__(self) -> None:
        self.is_open = True

    def begin(self, chunk: object) -> Floats:
        """A chunk's samples. Until `end`, the session counts as failed."""
        if not self.is_open:
            raise RequestError("this session has ended, has failed, or is busy with a chunk")
        self.is_open = False
        return as_samples(chunk)

    def end(self, last: bool) -> None:
        self.is_open = not last


class Engine(Closing):
    """What opens sessions: a `Recognizer` or a `Client`."""

    @abstractmethod
    def session(self, options: Options | None = None) -> Session:
        """A new stream, to which you send audio as it comes."""

    @abstractmethod
    def transcribe_many(
        self,
        audios: Iterable[Audio],
        options: Options | None = None,
        in_flight: int = IN_FLIGHT,
        on_update: OnUpdate | None = None,
    ) -> Iterator[Transcript | DelayedFusionError]:
        """Each input's transcript or error, in order. Those in flight share their LLM calls."""

    def transcribe(self, audio: Audio, options: Options | None = None) -> Transcript:
        (result,) = self.transcribe_many([audio], options)
        if isinstance(result, DelayedFusionError):
            raise result
        return result

    def stream(self, audio: Audio, options: Options | None = None) -> Iterator[Update]:
        """Decode live, with an update after each step and at each pause."""
        return self.updates(audio, live(options))

    def updates(self, audio: Audio, options: Options | None = None) -> Iterator[Update]:
        """The answer to each chunk, live or not."""
        with self.session(options) as session:
            for chunk, last in chunks(audio, options or Options()):
                yield session.send(chunk, last)


def live(options: Options | None) -> Options:
    return (options or Options()).over(Options(stream=True))
