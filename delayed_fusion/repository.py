"""An exported model repository: Triton's folders, and a manifest that describes the models."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from delayed_fusion.acoustic.frontend import Frontend
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.deployment import Deployment
from delayed_fusion.errors import ModelError, RequestError, first_line
from delayed_fusion.joint.attention import OnnxDecoder
from delayed_fusion.joint.segmenter import Segmenter
from delayed_fusion.joint.spec import AttentionSpec
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.options import Options
from delayed_fusion.search.nlm import Lstm

FORMAT_VERSION = 2
MANIFEST = "delayed-fusion.json"
ENCODER = Path("encoder/1/model.onnx")  # A folder, as Triton wants for a graph of several files.
ENGINE = Path("encoder/1/model.plan")
LLM = Path("llm/1/model")
NLM = Path("beam_search/1/nlm.npz")
ATTENTION_ENCODER = Path("attention_encoder/1/model.onnx")
ATTENTION_DECODER = Path("beam_search/1/decoder")
GRAPH = "model.onnx"
WEIGHTS = "weights"
# For tritonserver's --model-config-name, where it has no onnxruntime backend.
PYTHON_ENCODER_CONFIG = "python-encoder"
_CTC_SEARCH_ONLY = ("hotwords", "hotword_weight", "nlm_weight", "nlm_bonus")


class Manifest(BaseModel):
    """`asr`, `llm`, `nlm` and `attention` record the models' sources, which are never read."""

    format_version: int = FORMAT_VERSION
    asr: str
    llm: str | None
    nlm: str | None
    attention: str | None = None
    device: Literal["cpu", "cuda"]
    precision: str
    cache_megabytes: float
    deployment: Deployment
    defaults: Options
    llm_spec: LlmSpec | None
    acoustic: AcousticSpec
    attention_spec: AttentionSpec | None = None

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
        if options.joint and self.attention is None:
            raise RequestError("option 'ctc_weight' needs an export that was made with --attention")
        for name in _CTC_SEARCH_ONLY if options.joint else ():
            if getattr(options, name) != Options.model_fields[name].default:
                raise RequestError(
                    f"option {name!r} does not work in joint decoding:"
                    " leave it out, or set ctc_weight to 1"
                )
        if options.uses_llm and self.llm_spec is None:
            raise RequestError(f"{options.llm_use} needs an LLM, and this export has none")
        if options.nlm_weight and self.nlm is None:
            raise RequestError("option 'nlm_weight' needs an export that was made with --nlm")
        return options

    def load_nlm(self, repository: Path) -> Lstm | None:
        return Lstm.load(repository / NLM, self.acoustic.vocabulary) if self.nlm else None

    def load_attention_decoder(self, repository: Path) -> OnnxDecoder | None:
        if not (spec := self.attention_spec):
            return None
        graph = repository / ATTENTION_DECODER / GRAPH
        return OnnxDecoder(graph, spec, self.acoustic.vocabulary)

    def frontend(self, options: Options) -> Frontend:
        return (Segmenter if options.joint else Frontend)(options, self.acoustic.frame_samples)
