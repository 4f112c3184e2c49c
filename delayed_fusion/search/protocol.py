"""The one boundary between a kind of model and the rest of the product."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from pydantic import BaseModel

from delayed_fusion.acoustic.context import Context
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.fusion.search import Final
from delayed_fusion.fusion.task import Task
from delayed_fusion.options import Options
from delayed_fusion.windowing.window import Window
from delayed_fusion.windowing.windower import Windower

Encoded = Mapping[str, Floats]
"""One window's output from each encoder that it went through, by name, with no padding."""


class Reading(NamedTuple):
    """What became final with a window, and the text after that which may still change."""

    final: Final
    partial: str


class Search(Protocol):
    """Decodes one stream."""

    def read(self, window: Window, encoded: Encoded) -> Task[Reading]:
        """Take the next window. If it closes, or ends in `turn_silence`, leave no partial text."""


SearchFactory = Callable[[Options, LanguageScore], Search]


class EncoderShape(NamedTuple):
    """The tensors of an encoder's graph, without the batch axis. An axis of -1 varies.

    The rest is for `Batching`. With a `torch_dtype`, the encoder is a checkpoint and not a graph.
    """

    features: tuple[int, ...]
    output_name: str
    output: tuple[int, ...]
    pad_rows: int = 1
    longest_rows: int = 0
    torch_dtype: str = ""


class ModelSpec(BaseModel, ABC):
    """An exported model, as its manifest describes it. `kind` names the subclass.

    Every process imports a spec, so it leaves the heavy imports to `load`.
    """

    kind: str

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary:
        """The labels in which the search writes."""

    @property
    @abstractmethod
    def encoders(self) -> dict[str, EncoderShape]:
        """The graphs, each by the name of its folder in the repository."""

    @abstractmethod
    def check(self, options: Options) -> None:
        """Raise a `RequestError` for an option that this model cannot honour."""

    @abstractmethod
    def windower(self, options: Options) -> Windower:
        """What cuts a new stream into windows."""

    @abstractmethod
    def encoder_inputs(self, window: Window, options: Options) -> dict[str, Floats]:
        """The input, [rows, ...], of each encoder that must see this window."""

    @abstractmethod
    def load(self, folder: Path) -> SearchFactory:
        """Open the search's own files in `folder`, and compile what it needs."""

    @property
    def languages(self) -> tuple[str, ...]:
        """The ISO 639-1 codes of those that it hears, or none if they are not known."""
        return ()

    def live_window_seconds(self, options: Options) -> float:
        """The usual length of a live window in unbroken speech."""
        return Context().window_seconds(options)

    def punctuates(self, options: Options) -> bool:
        """Whether the search honours the option `punctuate` itself, with no LLM."""
        return False
