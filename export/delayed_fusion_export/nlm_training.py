"""Trains the small in-domain LM. A quarter of a million words take a few minutes on a CPU."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.errors import DatasetError
from delayed_fusion.hub import load_labels, loading
from delayed_fusion.search.ctc.nlm import Lstm

_EMBEDDING, _SIZE, _SPAN, _BATCH = 128, 256, 64, 32
_log = logging.getLogger("delayed_fusion")


class Network(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(labels, _EMBEDDING)
        self.lstm = nn.LSTM(_EMBEDDING, _SIZE, batch_first=True)
        self.head = nn.Linear(_SIZE, labels)

    def forward(self, labels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(self.embedding(labels))[0])
        return logits

    @torch.no_grad()
    def as_lstm(self) -> Lstm:
        inward, recurrent, *biases = self.lstm.parameters()
        inputs = self.embedding.weight @ inward.T + sum(biases)
        head = torch.cat([self.head.weight.T, self.head.bias[None]])
        return Lstm(*(part.contiguous().numpy() for part in (inputs, recurrent.T, head)))


def train(lines: Sequence[str], asr: str, epochs: int, output: Path) -> None:
    vocabulary, rows = as_labels(lines, asr)
    stream = torch.tensor([label for row in rows for label in row])
    if len(stream) <= 2 * _SPAN:
        raise DatasetError(f"the text has only {len(stream)} labels that {asr} can spell")
    torch.manual_seed(0)
    network = Network(len(vocabulary))
    spans = len(stream) // _SPAN - 1
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    steps = epochs * -(-spans // _BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1e-2, total_steps=steps, pct_start=0.1
    )
    for epoch in range(1, epochs + 1):
        shifted = stream[epoch * 17 % _SPAN :][: spans * _SPAN].view(spans, _SPAN)
        losses = []
        for targets in shifted[torch.randperm(spans)].split(_BATCH):
            inputs = nn.functional.pad(targets[:, :-1], (1, 0), value=vocabulary.blank)
            loss = nn.functional.cross_entropy(network(inputs).flatten(0, 1), targets.flatten())
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        _log.info("Epoch %d of %d: %.2f nats a label", epoch, epochs, sum(losses) / len(losses))
    network.as_lstm().save(output, vocabulary)


def as_labels(lines: Sequence[str], asr: str) -> tuple[Vocabulary, list[list[int]]]:
    """The lines as the CTC model would write them: in its case, without what it cannot spell."""
    with loading("CTC model", asr):
        tokenizer, labels, blank = load_labels(asr)
    vocabulary = Vocabulary(labels, blank)
    separator = getattr(tokenizer, "word_delimiter_token_id", None)
    rows = []
    for line in lines:
        spelled = (" " if vocabulary.lacks(c) else c for c in vocabulary.normalize(line))
        text = " ".join("".join(spelled).split())
        text = text.upper() if vocabulary.is_all_capitals else text
        rows.append(tokenizer.encode(text, add_special_tokens=False))
        rows[-1] += [separator] if separator else []
    return vocabulary, rows
