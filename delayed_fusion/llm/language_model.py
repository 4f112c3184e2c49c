"""An LLM in this process: its tokenizer and its scorer."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from delayed_fusion.llm.scorer import Runtime, Scorer
from delayed_fusion.llm.spec import DEFAULT_CACHE_MEGABYTES
from delayed_fusion.llm.tokenizer import Tokenizer


@dataclass(frozen=True)
class LanguageModel:
    tokenizer: Tokenizer
    score: Scorer

    @classmethod
    def from_pretrained(
        cls, source: str | Path, device: str = "cpu", cache_megabytes: float | None = None
    ) -> "LanguageModel":
        """A transformers causal LM, by hub id or folder, run in torch.

        `device` is "cpu", "cuda", "cuda:1", or "cuda:0,1" to shard its layers.
        """
        from delayed_fusion.llm.checkpoint import save_tokenizer

        megabytes = cache_megabytes or DEFAULT_CACHE_MEGABYTES[device.partition(":")[0]]
        runtime = open_torch_runtime(source, device, megabytes)
        with TemporaryDirectory() as folder:
            save_tokenizer(source, Path(folder))
            return cls(Tokenizer(Path(folder), runtime.spec), Scorer(runtime))


def open_torch_runtime(source: str | Path, device: str, cache_megabytes: float) -> Runtime:
    from delayed_fusion.llm.checkpoint import as_tree, load_model
    from delayed_fusion.llm.torch_runtime import TorchRuntime

    model = load_model(source, device)
    tree, spec = as_tree(model)
    return TorchRuntime(tree, spec, spec.slots(cache_megabytes, model.dtype.itemsize))
