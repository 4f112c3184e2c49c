"""How a repository is served: its limits, and where its models run."""

from typing import Literal

from pydantic import Field

from delayed_fusion.options import Checked

MAX_STREAMS, MAX_INSTANCES = 8192, 64
# While a chunk is worked on, these times pass between the checks that its client still waits.
# Each check is a step of the ensemble, which every chunk pays for.
WATCH_SECONDS = 2, 6, 22
DEFAULT_HANG_SECONDS = 40.0


class Deployment(Checked):
    backend: Literal["onnxruntime", "tensorrt", "torch"] = Field(
        "onnxruntime", description="What runs the encoder. tensorrt needs --device cuda."
    )
    encoder_gpu: int = Field(0, ge=0, description="The encoder's GPU.")
    llm_gpus: str = Field(
        "0", pattern=r"^\d+(,\d+)*$", description="The LLM's GPU, or several to shard it over: 1,2."
    )
    batch_seconds: int = Field(
        0,
        ge=0,
        le=2560,
        description="Audio in one batch of the encoder. On CUDA, 640 unless given. 0: one window.",
    )
    frontend_instances: int = Field(
        1,
        ge=1,
        le=MAX_INSTANCES,
        description="Processes that cut windows. On CUDA, a fifth of the cores unless given.",
    )
    search_instances: int = Field(
        1,
        ge=1,
        le=MAX_INSTANCES,
        description="Processes that run the search. On CUDA, half of the cores unless given.",
    )
    max_streams: int = Field(
        1024, ge=1, le=MAX_STREAMS, description="Streams at once. On CUDA, 4096 unless given."
    )
    max_idle_seconds: float = Field(
        120, ge=1, le=3600, description="Time between a stream's chunks."
    )
    max_queue_seconds: float = Field(
        3600, ge=1, description="Of one stream's windows, waiting for the encoder."
    )

    @property
    def llm_devices(self) -> list[int]:
        return list(dict.fromkeys(map(int, self.llm_gpus.split(","))))

    @property
    def max_failed_streams(self) -> int:
        """How many failed streams may keep their places in Triton, with the cause of failure."""
        return min(8 * self.max_streams, MAX_STREAMS)

    @property
    def triton_idle_seconds(self) -> float:
        """Triton counts from a chunk's arrival, so its limit allows for the longest of waits."""
        return 3 * self.max_idle_seconds + 3600
