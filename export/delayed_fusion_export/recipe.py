"""What to export. It imports nothing heavy, because the command line is made from it."""

from typing import Literal

from pydantic import Field

from delayed_fusion.repository.deployment import Deployment

Device = Literal["cpu", "cuda"]
Precision = Literal["int8", "fp16", "fp32"]

DEFAULT_ASR = "ibm-granite/granite-speech-5.0-470m-turboctc"
DEFAULT_JOINT_ASR = "facebook/wav2vec2-base-960h"
DEFAULT_LLM = "HuggingFaceTB/SmolLM2-135M"


class Recipe(Deployment):
    asr: str = Field(DEFAULT_ASR, description="The CTC model: a hub id or a folder.")
    llm: str | None = Field(DEFAULT_LLM, description="The LLM: a hub id, a folder, or 'none'.")
    nlm: str | None = Field(None, description="A small in-domain LM: a file from train-nlm.")
    attention: str | None = Field(
        None, description="A Whisper model, for joint CTC/attention decoding: a hub id or a folder."
    )
    language: str = Field("en", description="The language that --attention is told to write.")
    device: Device = Field("cpu", description="Where the encoder and the LLM run.")
    precision: Precision | None = Field(
        None, description="Of the ONNX graphs. int8 on the CPU, and fp16 on CUDA, unless given."
    )
    cache_megabytes: float | None = Field(
        None,
        gt=0,
        description="The LLM's KV cache. 256 on the CPU, and 4096 on CUDA, unless given.",
    )

    @property
    def sources(self) -> dict[str, str]:
        """Each model that is exported, by its flag. With --attention, --asr has another default."""
        asr = (
            DEFAULT_JOINT_ASR if self.attention and "asr" not in self.model_fields_set else self.asr
        )
        llm = None if self.llm == "none" else self.llm
        sources = {"asr": asr, "llm": llm, "nlm": self.nlm, "attention": self.attention}
        return {flag: source for flag, source in sources.items() if source}

    @property
    def graph_precision(self) -> Precision:
        return self.precision or ("int8" if self.device == "cpu" else "fp16")

    @property
    def deployment(self) -> Deployment:
        return Deployment(**self.model_dump(include=set(Deployment.model_fields)))
