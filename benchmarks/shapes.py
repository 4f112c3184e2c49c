"""Networks of the real models' shapes, with random weights. Nothing is downloaded."""

import torch
import transformers

from delayed_fusion.acoustic.extractors import Extractor, granite_extractor

_GRANITE = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 16,
    "num_attention_heads": 8,
    "head_dim": 128,
}
_TOY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4, "head_dim": 4}


def _llama(hidden: int, inner: int, layers: int, heads: int, kv: int, tokens: int) -> dict:
    return {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv,
        "vocab_size": tokens,
    }


LLMS = {
    "smollm2-135m": _llama(576, 1536, 30, 9, 3, 49_152),
    "llama-3.2-3b": _llama(3072, 8192, 28, 24, 8, 128_256),
    "openllama-3b": _llama(3200, 8640, 26, 32, 32, 32_000),
    "mistral-7b": _llama(4096, 14_336, 32, 32, 8, 32_000),
    "toy": _llama(32, 64, 2, 4, 2, 49_152),
}
DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"


def random_llm(shape: str) -> transformers.PreTrainedModel:
    config, dtype = transformers.LlamaConfig(**LLMS[shape]), half(torch.bfloat16)
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    return model.eval().requires_grad_(False)


def random_granite(toy: bool) -> tuple[transformers.PreTrainedModel, Extractor]:
    encoder = {**_GRANITE, **(_TOY if toy else {}), "vocab_size": 16_384}
    config = transformers.GraniteSpeech5CTCConfig(vocab_size=16_384, encoder_config=encoder)
    with torch.device(DEVICE):
        model = transformers.GraniteSpeech5ForCTC(config)
    spectrum = {"n_fft": 512, "win_length": 400, "hop_length": 160, "num_mel_bins": 80}
    extractor = granite_extractor({**spectrum, "delta_win_length": 3, "logmel_floor_db": 8.0})
    return model.eval().requires_grad_(False), extractor


def half(dtype: torch.dtype) -> torch.dtype:
    """On a CPU, fp32."""
    return torch.float32 if DEVICE == "cpu" else dtype
