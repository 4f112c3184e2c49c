"""The file that describes a repository's models, its limits and its default options."""

import json
import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, SerializeAsAny, field_serializer, field_validator

from delayed_fusion.acoustic.batching import Batching
from delayed_fusion.errors import ModelError, RequestError, first_line
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.options import MAX_WINDOW_SECONDS, Options
from delayed_fusion.repository.deployment import Deployment
from delayed_fusion.repository.layout import MANIFEST
from delayed_fusion.repository.migrations import migrate
from delayed_fusion.search.kinds import spec_class
from delayed_fusion.search.protocol import ModelSpec

FORMAT_VERSION = 5


class Manifest(BaseModel, frozen=True):
    """Data alone. `sources` records where each model came from, and nothing is loaded by it.

    A request's options stand over `defaults`, which the operator gave, and those over `tuned`.
    """

    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    sources: dict[str, str]
    device: Literal["cpu", "cuda"]
    precision: str
    cache_megabytes: float
    deployment: Deployment
    defaults: Options
    tuned: Options
    llm_spec: LlmSpec | None
    model: SerializeAsAny[ModelSpec]

    @classmethod
    def read(cls, repository: Path) -> "Manifest":
        try:
            fields = json.loads((repository / MANIFEST).read_text(encoding="utf-8-sig"))
            if fields["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{repository} has format version {fields['format_version']}, and this"
                    f" release reads up to {FORMAT_VERSION}: upgrade delayed-fusion"
                )
            return cls.model_validate(migrate(fields))
        except (FileNotFoundError, NotADirectoryError):
            raise ModelError(f"{repository} is not an export: it has no {MANIFEST}") from None
        except (OSError, KeyError, RequestError, TypeError, ValueError) as error:
            raise ModelError(f"cannot read {repository / MANIFEST}: {first_line(error)}") from error

    @property
    def encoder_device(self) -> str:
        return f"cuda:{self.deployment.encoder_gpu}" if self.device == "cuda" else "cpu"

    def batching(self, encoder: str) -> Batching:
        shape = self.model.encoders[encoder]
        if shape.pad_rows > 1 and (windows := self.deployment.batch_seconds / MAX_WINDOW_SECONDS):
            return Batching(shape.pad_rows, shape.longest_rows, math.ceil(windows))
        return Batching(longest_rows=shape.longest_rows)

    def resolve(self, options: Options) -> Options:
        """A request's options over the defaults, or an error if the models cannot honour them."""
        options = options.over(self.defaults).over_tuned(self.tuned)
        self.model.check(options)
        if self.llm_spec is None and self.uses_llm(options):
            use = f"fusion {options.fusion!r}" if options.fuses else "option 'punctuate'"
            raise RequestError(f"{use} needs an LLM, and this export has none")
        return options

    def uses_llm(self, options: Options) -> bool:
        by_itself = self.model.punctuates(options) or self.model.vocabulary.is_written
        return options.fuses or bool(options.punctuate and not by_itself)

    @field_validator("model", mode="before")
    @classmethod
    def _by_kind(cls, model: Any) -> Any:
        return spec_class(model["kind"]).model_validate(model) if isinstance(model, dict) else model

    @field_serializer("defaults")
    def _only_what_was_given(self, defaults: Options) -> dict[str, Any]:
        return defaults.model_dump(exclude_unset=True)
