"""An exported model repository: Triton's folders, and a manifest that describes the models."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.deployment import Deployment
from delayed_fusion.errors import ModelError, RequestError, first_line
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.options import Options
from delayed_fusion.search.nlm import Lstm

FORMAT_VERSION = 1
MANIFEST = "delayed-fusion.json"
ENCODER = Path("encoder/1/model.onnx")  # A folder, as Triton wants for a graph of several files.
ENGINE = Path("encoder/1/model.plan")
LLM = Path("llm/1/model")
NLM = Path("beam_search/1/nlm.npz")
GRAPH = "model.onnx"
WEIGHTS = "weights"
# For tritonserver's --model-config-name, where it has no onnxruntime backend.
PYTHON_ENCODER_CONFIG = "python-encoder"


class Manifest(BaseModel):
    """`asr`, `llm` and `nlm` record where the models came from. Nothing is loaded from there."""

    format_version: int = FORMAT_VERSION
    asr: str
    llm: str | None
    nlm: str | None
    device: Literal["cpu", "cuda"]
    precision: str
    cache_megabytes: float
    deployment: Deployment
    defaults: Options
    llm_spec: LlmSpec | None
    acoustic: AcousticSpec

    @classmethod
    def read(cls, repository: Path) -> "Manifest":
        try:
            fields = json.loads((repository / MANIFEST).read_text(encoding="utf-8-sig"))
            if fields["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{repository} has format version {fields['format_version']}, and this"
                    f" release reads up to {FORMAT_VERSION}: upgrade delayed-fusion"
                )
            return cls.model_validate(fields)
        except (FileNotFoundError, NotADirectoryError):
            raise ModelError(f"{repository} is not an export: it has no {MANIFEST}") from None
        except (OSError, KeyError, RequestError, TypeError, ValueError) as error:
            raise ModelError(f"cannot read {repository / MANIFEST}: {first_line(error)}") from error

    @property
    def encoder_device(self) -> str:
        return f"cuda:{self.deployment.encoder_gpu}" if self.device == "cuda" else "cpu"

    def resolve(self, options: Options) -> Options:
        """A request's options over this repository's defaults."""
        options = options.with_defaults(self.defaults)
        if options.uses_llm and self.llm_spec is None:
            raise RequestError(f"{options.llm_use} needs an LLM, and this export has none")
        if options.nlm_weight and self.nlm is None:
            raise RequestError("option 'nlm_weight' needs an export that was made with --nlm")
        return options

    def load_nlm(self, repository: Path) -> Lstm | None:
        return Lstm.load(repository / NLM, self.acoustic.vocabulary) if self.nlm else None
