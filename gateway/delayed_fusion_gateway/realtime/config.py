"""A session's configuration, as `session.update` gives it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel, Field

from delayed_fusion.options import READING, Options
from delayed_fusion_gateway.errors import unsupported
from delayed_fusion_gateway.formats import Json
from delayed_fusion_gateway.hints import Hints

LOGPROBS = "item.input_audio_transcription.logprobs"
PARTIAL = "item.input_audio_transcription.partial"
"""Our own: asks for events with the text that may still change."""
_G711_RATE = 8000
_LATENCY_SECONDS = {"minimal": 1, "low": 2, "medium": 3, "high": 5, "xhigh": 8}
_SILENCE = Options.model_json_schema()["properties"]["turn_silence"]
_INPUT = "session.audio.input"


class Format(BaseModel):
    """OpenAI's PCM is always at 24 kHz. Ours may be at a microphone's own rate."""

    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int = Field(24_000, ge=8000, le=96_000)

    @property
    def sample_rate(self) -> int:
        return self.rate if self.type == "audio/pcm" else _G711_RATE


class TurnDetection(BaseModel):
    """The acoustic model tells speech from silence, so a `threshold` of loudness has no use."""

    type: Literal["server_vad"] = "server_vad"
    silence_duration_ms: int = Field(500, ge=0, le=1000 * _SILENCE["maximum"])
    prefix_padding_ms: int = Field(300, ge=0, le=10_000)

    @property
    def silence_seconds(self) -> float:
        return max(self.silence_duration_ms / 1000, float(_SILENCE["minimum"]))


class Transcription(Hints):
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None


class _Input(BaseModel):
    format: Format | None = None
    transcription: Transcription | None = None
    turn_detection: TurnDetection | None = None
    noise_reduction: object = None


class _Audio(BaseModel):
    input: _Input = _Input()


class _Session(BaseModel):
    type: Literal["transcription"] = "transcription"
    audio: _Audio = _Audio()
    include: (
        list[
            Literal[
                "item.input_audio_transcription.logprobs", "item.input_audio_transcription.partial"
            ]
        ]
        | None
    ) = None


class _Update(BaseModel):
    session: _Session


@dataclass(frozen=True)
class Config:
    format: Format = field(default_factory=Format)
    transcription: Transcription = field(default_factory=Transcription)
    turn_detection: TurnDetection | None = field(default_factory=TurnDetection)
    include: frozenset[str] = frozenset()

    def updated(self, event: Json) -> Self:
        """What the event leaves out stays as it is."""
        session = _Update.model_validate(event).session
        given = session.audio.input
        if given.noise_reduction:
            raise unsupported(f"{_INPUT}.noise_reduction", "the model hears the audio as it is")
        hints = self.transcription.model_dump(exclude_unset=True)
        hints |= given.transcription.model_dump(exclude_unset=True) if given.transcription else {}
        sets_turns = "turn_detection" in given.model_fields_set
        sets_include = "include" in session.model_fields_set
        return replace(
            self,
            format=given.format or self.format,
            transcription=Transcription(**{k: v for k, v in hints.items() if v is not None}),
            turn_detection=given.turn_detection if sets_turns else self.turn_detection,
            include=frozenset(session.include or ()) if sets_include else self.include,
        )

    @cached_property
    def options(self) -> Options:
        live: Json = {"stream": True, "sample_rate": self.format.sample_rate}
        if self.turn_detection:
            live["turn_silence"] = self.turn_detection.silence_seconds
        if delay := self.transcription.delay:
            live["latency"] = _LATENCY_SECONDS[delay]
        reserved = "stream", "sample_rate", "turn_silence", *READING
        return self.transcription.options(reserved).over(Options(**live))

    def describe(self) -> Json:
        is_pcm = self.format.type == "audio/pcm"
        audio = {
            "format": self.format.model_dump(exclude=None if is_pcm else {"rate"}),
            "transcription": self.transcription.model_dump(exclude_none=True),
            "turn_detection": self.turn_detection and self.turn_detection.model_dump(),
            "noise_reduction": None,
        }
        return {
            "type": "transcription",
            "object": "realtime.transcription_session",
            "audio": {"input": audio},
            "include": sorted(self.include) or None,
        }
