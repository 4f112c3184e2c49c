"""Trains an LLM on text from the user's domain, with LoRA, and merges the result into a folder."""

import hashlib
import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import peft
import torch
from torch import Tensor
from transformers import AutoTokenizer

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.english import USUAL_SPELLINGS
from delayed_fusion.errors import DatasetError
from delayed_fusion.hub import load_labels, loading, pretrained
from delayed_fusion.llm.checkpoint import load_model, save_tokenizer, start_token
from delayed_fusion.llm.tokenizer import TOKENIZERS_FILE, open_tokenizer
from delayed_fusion_export.store import cache_root, check_empty, identity, write_whole

LEAST_TOKENS = 500
# A span is about as long as what the search gives the LLM to read.
_SPAN_TOKENS, _SPANS_A_STEP = 128, {"cpu": 4, "cuda": 16}
_HELD_BACK_SHARE, _MOST_HELD_BACK_TOKENS = 0.1, 3072
_RANK, _LEARNING_RATE, _WARM_UP_SHARE = 32, 1e-3, 0.03
_CHECKPOINT_SECONDS = 30
_UNUSUAL_SPELLING = re.compile(rf"\b({'|'.join(USUAL_SPELLINGS)})\b", re.IGNORECASE)


@dataclass
class Progress:
    """`done` runs from 0 to 1. The perplexities are a token's, on the held-back text."""

    perplexity_before: float
    perplexity_after: float = math.nan
    done: float = 0.0
    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0
    loss: float = math.nan


def adapt(
    lines: Sequence[str],
    llm: str,
    asr: str,
    output: Path,
    minutes: float,
    epochs: int,
    report: Callable[[Progress], object] = lambda _: None,
) -> Progress:
    """Train until `minutes` or `epochs` run out. A call that was stopped resumes in the next."""
    check_empty(output)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = load_model(llm, device)
    spans, held_back = _spans(lines, llm, asr, start_token(model))
    key = repr([identity(llm), str(output.resolve())]).encode() + spans.numpy().tobytes()
    checkpoint = cache_root() / "adapting" / hashlib.sha256(key).hexdigest()[:16]

    trainer = _Trainer(model, spans, _SPANS_A_STEP[device], checkpoint)
    progress = trainer.resume() or Progress(trainer.perplexity(held_back))
    trainer.train(progress, 60 * minutes, epochs, report)
    progress.perplexity_after = trainer.perplexity(held_back)

    def fill(folder: Path) -> None:
        trainer.merged().save_pretrained(folder)
        save_tokenizer(llm, folder)
        if (folder / TOKENIZERS_FILE).exists():  # With the settings that transformers looks for.
            pretrained(AutoTokenizer, llm).save_pretrained(folder)

    write_whole(output.resolve(), fill)
    checkpoint.unlink(missing_ok=True)
    return progress


def as_heard(line: str, vocabulary: Vocabulary) -> str:
    """A line as the CTC model would write it, since that is what the LLM will be asked about."""

    def respell(match: re.Match[str]) -> str:
        usual = USUAL_SPELLINGS[match[0].lower()]
        return usual if match[0].islower() else usual.capitalize()

    return vocabulary.normalize(_UNUSUAL_SPELLING.sub(respell, line))


def _spans(lines: Sequence[str], llm: str, asr: str, start: int) -> tuple[Tensor, Tensor]:
    """[spans, tokens] to train on, and from the text's end to hold back, each after the prompt."""
    with loading("CTC model", asr):
        vocabulary = Vocabulary(*load_labels(asr)[1:])
    with TemporaryDirectory() as folder:
        save_tokenizer(llm, Path(folder))
        encode = open_tokenizer(Path(folder))
    heard = filter(None, (as_heard(line, vocabulary) for line in lines))
    rows = (encode(script.continuation([line], follows_text=True)) for line in heard)
    tokens = torch.tensor([*chain.from_iterable(rows)])
    if len(tokens) < LEAST_TOKENS:
        raise DatasetError(f"the text has {len(tokens)} tokens, and {LEAST_TOKENS} are needed")
    prompt = torch.tensor([start, *encode(script.transcript_prompt("", vocabulary.is_written))])
    spans = tokens.unfold(0, _SPAN_TOKENS, _SPAN_TOKENS)
    spans = torch.cat([prompt.expand(len(spans), -1), spans], dim=1)
    held = math.ceil(min(_HELD_BACK_SHARE * len(spans), _MOST_HELD_BACK_TOKENS / _SPAN_TOKENS))
    return spans[:-held], spans[-held:]


class _Trainer:
    def __init__(self, model: Any, spans: Tensor, batch_size: int, checkpoint: Path) -> None:
        torch.manual_seed(0)
        lora = peft.LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules="all-linear")
        self._model: Any = peft.get_peft_model(model, lora)
        self._weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, weight_decay=0.0, fused=True)
        self._spans, self._batch_size, self._checkpoint = spans, batch_size, checkpoint

    def train(
        self, progress: Progress, seconds: float, epochs: int, report: Callable[[Progress], object]
    ) -> None:
        """The learning rate falls to zero at whichever limit comes first."""
        steps_an_epoch = math.ceil(len(self._spans) / self._batch_size)
        started, saved_at = time.monotonic() - progress.seconds, progress.seconds
        batches: Sequence[Tensor] = ()
        while (
            done := max(progress.seconds / seconds, progress.steps / steps_an_epoch / epochs)
        ) < 1:
            epoch, place = divmod(progress.steps, steps_an_epoch)
            if not place or not batches:
                order = torch.randperm(len(self._spans), generator=torch.manual_seed(epoch))
                batches = order.split(self._batch_size)
            rate = _LEARNING_RATE * min(0.2 + done / _WARM_UP_SHARE, 1 - done)
            progress.loss = self._step(self._spans[batches[place]], rate)
            progress.done, progress.seconds = done, time.monotonic() - started
            progress.steps += 1
            progress.tokens += len(batches[place]) * _SPAN_TOKENS
            if progress.seconds - saved_at >= _CHECKPOINT_SECONDS:
                self._save(progress)
                saved_at = progress.seconds
            report(progress)

    @torch.no_grad()
    def perplexity(self, spans: Tensor) -> float:
        losses = (len(batch) * self._loss(batch).item() for batch in spans.split(self._batch_size))
        return math.exp(sum(losses) / len(spans))

    def resume(self) -> Progress | None:
        if not self._checkpoint.exists():
            return None
        state = torch.load(self._checkpoint, map_location="cpu", weights_only=True)
        peft.set_peft_model_state_dict(self._model, state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        return Progress(**state["progress"])

    def merged(self) -> Any:
        return self._model.merge_and_unload()

    def _step(self, batch: Tensor, learning_rate: float) -> float:
        self._optimizer.param_groups[0]["lr"] = learning_rate
        loss = self._loss(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.item()

    def _loss(self, batch: Tensor) -> Tensor:
        """Nats a token, without the prompt's."""
        batch = batch.to(self._model.device)
        logits = self._model(batch[:, :-1], use_cache=False).logits[:, -_SPAN_TOKENS:]
        targets = batch[:, -_SPAN_TOKENS:]
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())

    def _save(self, progress: Progress) -> None:
        state = {
            "weights": peft.get_peft_model_state_dict(self._model, save_embedding_layers=False),
            "optimizer": self._optimizer.state_dict(),
            "progress": asdict(progress),
        }
        self._checkpoint.parent.mkdir(parents=True, exist_ok=True)
        torch.save(state, draft := self._checkpoint.with_suffix(".unfinished"))
        draft.replace(self._checkpoint)
