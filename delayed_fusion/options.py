"""Per-request options, declared once. The CLI, the wire format and the reference follow from it."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from delayed_fusion.errors import RequestError
from delayed_fusion.script import tidy
from delayed_fusion.typed_terms import split_terms

SAMPLE_RATE = 16_000
MAX_CHUNK_SECONDS = 120
MAX_TERMS, MAX_TERM_CHARACTERS, MAX_HOTWORD_CHARACTERS = 5000, 100, 100_000
MAX_CONTEXT_CHARACTERS = 100_000
MAX_JSON_BYTES = 2**20
# Of what other speakers have said, a stream keeps this many words for the LLM.
MAX_OVERHEARD_WORDS = 200
# No window is longer. So no more than this of the audio that has been answered still waits for one.
MAX_WINDOW_SECONDS = 40
FILE_CHUNK_SECONDS = 10.0
IN_FLIGHT = 16  # Files at a time. Those in flight share their LLM calls.
# A client reads a file by these, and never sends them.
READING = ("channels", "track")
# A client cuts its chunks by these, so an export cannot change their defaults.
PER_STREAM = ("stream", "latency", "turn_silence", "sample_rate", *READING)
# An export has its own values for these, if we have tuned its model.
TUNED = (
    *("beam", "margin", "lm_weight", "doubt_share", "word_bonus", "letter_bonus"),
    *("nlm_weight", "nlm_bonus", "ctc_weight"),
)

Fusion = Literal["adaptive", "shortest", "interval", "rescore", "shallow", "none"]


class Checked(BaseModel):
    """Settings from a user. A bad one is refused in one line that names it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise self._refusal(error) from None

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        if len(text) > MAX_JSON_BYTES:
            raise RequestError(f"the options are longer than the limit of {MAX_JSON_BYTES} bytes")
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise cls._refusal(error) from None

    @classmethod
    def _refusal(cls, error: ValidationError) -> RequestError:
        problem = error.errors()[0]
        if not problem["loc"]:
            return RequestError(f"options must be a JSON object: {problem['msg']}")
        name = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            return RequestError(f"unknown option {name!r}; known: {', '.join(cls.model_fields)}")
        return RequestError(f"option {name!r}: {problem['msg'].removeprefix('Value error, ')}")


class Options(Checked):
    """How to decode one stream. A field that is left out takes the model's tuned default."""

    fusion: Fusion = Field("adaptive", description="When the LLM is called.")
    beam: int = Field(16, ge=1, le=256, description="Hypotheses kept. 1 is greedy decoding.")
    margin: float = Field(
        6.0, gt=0, le=100, description="Drop hypotheses this many nats behind the best."
    )
    lm_weight: float = Field(0.15, ge=0, le=10, description="Weight of the LLM's log-probability.")
    doubt_share: float = Field(
        0.0, ge=0, le=1, description="Share of lm_weight that follows the CTC model's doubt."
    )
    word_bonus: float = Field(
        0.0, ge=-20, le=20, description="Nats added for each word when the LLM is on."
    )
    letter_bonus: float = Field(
        0.0, ge=-5, le=5, description="Nats added for each letter when the LLM is on."
    )
    nlm_weight: float = Field(
        0.0, ge=0, le=10, description="Weight of the small in-domain LM, if the export has one."
    )
    nlm_bonus: float = Field(
        0.0, ge=-20, le=20, description="Nats added for each label when the small LM is on."
    )
    ctc_weight: float = Field(
        1.0,
        ge=0,
        le=1,
        description="CTC's share of the acoustic score. Below 1, decoding is joint.",
    )
    interval: int = Field(
        32, ge=1, description="Frames, or labels if joint, between LLM calls for fusion 'interval'."
    )
    context: str = Field(
        "",
        max_length=MAX_CONTEXT_CHARACTERS,
        description="Text on the topic. Its rare words are favoured, and the LLM reads its end.",
    )
    hotwords: tuple[str, ...] = Field(
        (), max_length=MAX_TERMS, description="Names and phrases to favour, as they are written."
    )
    hotword_weight: float = Field(
        0.8, gt=0, le=1000, description="Nats for each letter of a hotword."
    )
    nbest: int = Field(1, ge=1, le=64, description="Alternatives to return, with their scores.")
    punctuate: bool | None = Field(
        None, description="Give text capitals and marks, or none. Unless given, as the model does."
    )
    share_cache: bool = Field(
        False,
        description="Share the LLM's cache with all streams that do. They can guess at your text.",
    )
    stream: bool = Field(False, description="Decode live: partial text, and early final words.")
    latency: float = Field(
        3.0, ge=1, le=10, description="Seconds from a live word's end until it is final, typically."
    )
    turn_silence: float = Field(
        0.8, ge=0.2, le=30, description="Seconds of silence after which a live turn has ended."
    )
    sample_rate: int = Field(
        SAMPLE_RATE, ge=4000, le=192_000, description="Rate in Hz of raw samples that you send."
    )
    channels: Literal["auto", "mix", "split"] = Field(
        "auto", description="Mix a file's channels, or decode each. auto parts those that differ."
    )
    track: int | None = Field(
        None, ge=0, description="A file's audio track, from 0. Otherwise the first with speech."
    )

    @field_validator("context")
    @classmethod
    def _tidy_context(cls, context: str) -> str:
        return tidy(context)

    @field_validator("hotwords")
    @classmethod
    def _tidy_hotwords(cls, terms: tuple[str, ...]) -> tuple[str, ...]:
        if sum(map(len, terms)) > MAX_HOTWORD_CHARACTERS:
            raise ValueError(f"past the limit of {MAX_HOTWORD_CHARACTERS} characters in all")
        terms = tuple(term for line in terms for term in split_terms(line))
        if len(terms) > MAX_TERMS:
            raise ValueError(f"past the limit of {MAX_TERMS} terms")
        if len(longest := max(terms, key=len, default="")) > MAX_TERM_CHARACTERS:
            raise ValueError(
                f"{longest[:30]!r}... is past the limit of {MAX_TERM_CHARACTERS} characters"
            )
        return terms

    def to_json(self) -> str:
        """For a server: only the fields that were given, so that the rest keep its defaults."""
        return self.model_dump_json(exclude_unset=True, exclude=set(READING))

    def over(self, defaults: "Options") -> "Options":
        """`defaults`, with the fields that were given here replaced."""
        return defaults.model_copy(update=self.model_dump(exclude_unset=True))

    def over_tuned(self, tuned: "Options") -> "Options":
        """As `over`, but a search that was tuned for one answer is widened to give `nbest`."""
        if (count := self.over(tuned).nbest) > 1:
            tuned = Options(beam=max(tuned.beam, 2 * count), margin=max(tuned.margin, 8)).over(
                tuned
            )
        return self.over(tuned)

    @property
    def fuses(self) -> bool:
        return self.fusion != "none" and self.lm_weight > 0

    @property
    def step_seconds(self) -> float:
        """New audio between two updates, and so the best size for a chunk."""
        return self.latency / 3 if self.stream else FILE_CHUNK_SECONDS


def as_options(options: object) -> Options:
    """What a caller gave as options, or the defaults for None."""
    if options is None:
        return Options()
    if not isinstance(options, Options):
        found = type(options).__name__
        raise RequestError(
            f"options must be an Options, such as Options(beam=4), and not a {found}"
        )
    return options
