"""One stream of audio, the same in this process and on a server."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

from delayed_fusion.arrays import Floats
from delayed_fusion.audio.lanes import Lane
from delayed_fusion.audio.recording import Audio, Recording
from delayed_fusion.audio.samples import Piece, as_samples
from delayed_fusion.errors import AudioError, DelayedFusionError, RequestError
from delayed_fusion.options import IN_FLIGHT, Options, as_options
from delayed_fusion.results import Transcript, Update, Word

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
    def send(
        self,
        chunk: Piece,
        last: bool = False,
        end_turn: bool = False,
        overheard: Sequence[Word] = (),
    ) -> Update:
        """Decode the next mono samples, as an array or as 16-bit PCM bytes, of up to 120 s.

        `end_turn` makes all the text so far final, and `last` also ends the stream. After the
        last chunk, or an error, the session takes no more. `overheard` are new words of other
        speakers, with times from this stream's start. The LLM reads them before what follows them.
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
        recording = Recording(as_options(options))
        sessions: dict[Lane, Session] = {}
        try:
            for chunk in recording.chunks(audio):
                if chunk.lane not in sessions:
                    sessions[chunk.lane] = self.session(options)
                overheard = recording.take_overheard(chunk.lane)
                update = sessions[chunk.lane].send(chunk.samples, chunk.last, overheard=overheard)
                if chunk.last:
                    sessions.pop(chunk.lane).close()
                yield recording.place(chunk, update)
        finally:
            for session in sessions.values():
                session.close()


def live(options: Options | None) -> Options:
    return as_options(options).over(Options(stream=True))


def as_inputs[T](audios: Iterable[T]) -> Iterable[T]:
    """The inputs of `transcribe_many`. A name or an array can be iterated, but is only one."""
    is_one = isinstance(audios, str | bytes | io.IOBase) or getattr(audios, "ndim", 0) == 1
    if is_one or not isinstance(audios, Iterable):
        found = type(audios).__name__
        raise RequestError(f"transcribe_many takes a list of inputs, and not a {found}")
    return audios


def conclude(
    updates: list[Update], error: DelayedFusionError | None
) -> Transcript | DelayedFusionError:
    """An input's result. If its audio failed part of the way, the error has the text so far."""
    if isinstance(error, AudioError) and updates:
        error.transcript = Transcript.join(updates)
    return error or Transcript.join(updates)
