"""What to export. It imports nothing heavy, because the command line is made from it."""

import os
from typing import Literal

from pydantic import Field

from delayed_fusion.repository.deployment import Deployment

Device = Literal["cpu", "cuda"]
Precision = Literal["int8", "fp16", "fp32"]

DEFAULT_ASR = "ibm-granite/granite-speech-5.0-470m-turboctc"
DEFAULT_JOINT_ASR = "facebook/wav2vec2-base-960h"
DEFAULT_LLM = "HuggingFaceTB/SmolLM2-135M"
# More than one GPU can use.
_MOST_CORES = 24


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
        None, description="Of the networks. int8 on the CPU, and fp16 on CUDA, unless given."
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
        on_cpu: Precision = "fp32" if self.backend == "torch" else "int8"
        return self.precision or (on_cpu if self.device == "cpu" else "fp16")

    @property
    def deployment(self) -> Deployment:
        """On a GPU the host is the limit, so its work is spread over this machine's cores."""
        given = self.model_dump(include=set(Deployment.model_fields), exclude_unset=True)
        return Deployment(**(_for_a_gpu() if self.device == "cuda" else {}) | given)


def _for_a_gpu() -> dict[str, int]:
    cores = min(_MOST_CORES, len(os.sched_getaffinity(0)))
    return {
        "batch_seconds": 640,
        "frontend_instances": max(1, cores // 5),
        "search_instances": max(1, cores // 2),
        "max_streams": 4096,
    }
