"""Other recognisers, each as a function from clips to texts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from delayed_fusion.arrays import Floats

Transcribe = Callable[[list[Floats]], list[str]]


def transformers_greedy(dtype: str, asr: str, _speech: Path) -> Transcribe:
    import torch
    from transformers import AutoModelForCTC, AutoProcessor

    processor = AutoProcessor.from_pretrained(asr)
    model = AutoModelForCTC.from_pretrained(asr, dtype=dtype)

    @torch.inference_mode()
    def one(clip: Floats) -> str:
        inputs = processor(clip, sampling_rate=16000, return_tensors="pt").to(model.dtype)
        return processor.batch_decode(model(**inputs).logits.argmax(dim=-1))[0]

    return lambda clips: list(map(one, clips))


PEERS: dict[str, Callable[[str, Path], Transcribe]] = {
    "transformers-bf16": partial(transformers_greedy, "bfloat16"),
    "transformers-fp32": partial(transformers_greedy, "float32"),
}
