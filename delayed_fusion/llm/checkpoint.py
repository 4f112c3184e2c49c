"""Opens a transformers checkpoint, and refuses one that the tree cannot score exactly."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.utils.hub import cached_file

from delayed_fusion.errors import ModelError, first_line
from delayed_fusion.hub import load_weights, loading, locate, pretrained
from delayed_fusion.llm.request import ScoreRequest
from delayed_fusion.llm.scorer import Scorer
from delayed_fusion.llm.spec import LlmSpec
from delayed_fusion.llm.tokenizer import SENTENCEPIECE_FILE, TOKENIZERS_FILE
from delayed_fusion.llm.torch_runtime import TorchRuntime
from delayed_fusion.llm.tree_attention import TreeAttention
from delayed_fusion.llm.tree_model import TreeModel

MAX_TOKENS = 1024


def load_model(source: str | Path, device: str = "cpu") -> PreTrainedModel:
    """fp32 on the CPU, and half precision on CUDA. "cuda:0,1" spreads the layers over two GPUs."""
    if device == "cpu":
        with loading("LLM", source):
            return load_weights(AutoModelForCausalLM, source, torch.float32)
    gpus = [int(number) for number in (device.partition(":")[2] or "0").split(",")]
    if max(gpus) >= (count := torch.cuda.device_count()):
        raise ModelError(f"the LLM is set to run on GPU {max(gpus)}, but torch sees {count} GPUs")
    torch.cuda.set_device(gpus[0])
    dtype = (
        torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.half
    )
    free = {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in gpus}
    placement = (
        {"device_map": "balanced", "max_memory": free} if len(free) > 1 else {"device_map": gpus[0]}
    )
    with loading("LLM", source):
        return load_weights(AutoModelForCausalLM, source, dtype, **placement)


def save_tokenizer(source: str | Path, folder: Path) -> None:
    """Write the one file that `open_tokenizer` needs."""
    with loading("tokenizer of", source):
        name, revision = locate(source)
        pieces = cached_file(
            name,
            SENTENCEPIECE_FILE,
            revision=revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        # Some checkpoints have tiktoken's file, which is text, under this name.
        if pieces and not Path(pieces).read_bytes().isascii():
            (folder / SENTENCEPIECE_FILE).write_bytes(Path(pieces).read_bytes())
        else:
            tokenizer = pretrained(AutoTokenizer, source)
            tokenizer.backend_tokenizer.save(str(folder / TOKENIZERS_FILE))


@torch.no_grad()
def as_tree(model: PreTrainedModel) -> tuple[TreeModel, LlmSpec]:
    """Convert `model`, after checking on a small tree that its scores stay the same."""
    try:
        vocabulary_size = model.get_output_embeddings().weight.shape[0]
        tokens = [(37 * i + 11) % vocabulary_size for i in range(9)]
        probe = ScoreRequest(
            [start_token(model)], [tokens[:3], tokens[:6], tokens[:2] + tokens[6:]]
        )
        expected = stock_scores(model, probe)
        tree = TreeModel(model)
        spec = _describe(model, tree)
        scorer = Scorer(TorchRuntime(tree, spec, slots=32, graphs=False))
        error = score_error(scorer, probe, expected)
        if not error < (1e-3 if model.dtype == torch.float32 else 0.25):
            raise ValueError(f"scores differ by {error:.2g} nats a token")
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(
            f"the LLM architecture {type(model).__name__} cannot be scored exactly over a tree"
            f" ({first_line(error)})"
        ) from error
    return tree, spec


@torch.no_grad()
def stock_scores(model: PreTrainedModel, request: ScoreRequest) -> list[float]:
    """The scores from the unmodified model, with no cache."""
    scores = []
    for continuation in request.continuations:
        ids = torch.tensor([*request.context, *continuation], device=model.device)
        logits = model(ids[None], use_cache=False).logits[0, :-1].to(ids.device)
        log_probs = logits.float().log_softmax(dim=-1)
        scores.append(log_probs.gather(1, ids[1:, None])[len(request.context) - 1 :].sum().item())
    return scores


def score_error(scorer: Scorer, request: ScoreRequest, expected: list[float]) -> float:
    """Mean error in nats a token. The first continuation goes ahead, so the rest use the cache."""
    scorer([ScoreRequest(request.context, request.continuations[:1])])
    pairs = zip(scorer([request])[0].log_probs, expected, strict=True)
    return sum(abs(ours - stock) for ours, stock in pairs) / sum(map(len, request.continuations))


def start_token(model: PreTrainedModel) -> int:
    config = model.config.get_text_config()
    token = config.eos_token_id if config.bos_token_id is None else config.bos_token_id
    if token is None:
        raise ValueError("it has no start or end token")
    return int(token[0] if isinstance(token, list) else token)


def _describe(model: PreTrainedModel, tree: TreeModel) -> LlmSpec:
    """Read the cache's shape off one token's pass, since configs name it in many ways."""
    config = model.config.get_text_config()
    new = torch.zeros((5, 1), dtype=torch.int64, device=model.device)
    attention = TreeAttention(None, tree.layers, new[:4, :0], new)
    hidden = tree.hidden_states(attention, new)
    shapes = [tensor.shape for tensor in attention.keys_and_values]
    if len(shapes) != 2 * tree.layers or len(set(shapes)) != 1:
        raise ValueError("not all of its layers are plain attention layers of one shape")
    # Past any of these lengths, attention or positions change in ways that no layer reports.
    lengths = [
        "max_position_embeddings",
        "original_max_position_embeddings",
        "attention_chunk_size",
    ]
    if attention.windows == {None}:
        lengths.append("sliding_window")
    return LlmSpec(
        layers=tree.layers,
        kv_heads=shapes[0][1],
        head_size=shapes[0][3],
        hidden_size=hidden.shape[1],
        vocabulary_size=len(tree.head_rows),
        max_tokens=min(
            MAX_TOKENS, *(getattr(config, name, None) or MAX_TOKENS for name in lengths)
        ),
        start_token=start_token(model),
    )
