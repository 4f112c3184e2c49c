"""A tiny hybrid model with random weights, and brute-force CTC."""

import math
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import torch

from delayed_fusion.search.ctc.records import NONE
from delayed_fusion.search.joint.attention import Proposals
from delayed_fusion.search.joint.labels import Labels, Spelling


def shared_labels(vocabulary):
    """For a model whose two heads have one vocabulary. The blank's place is the end."""
    count, blank = len(vocabulary), vocabulary.blank
    texts = [vocabulary.spell([label]) for label in range(count)]
    bounds, never = np.arange(count + 1, dtype=np.int32), np.zeros(count, bool)
    return Labels(texts, texts, Spelling(bounds[:-1], bounds, never, never, blank, blank, NONE))


def sequences(log_probs, blank):
    """The probability of each label sequence, summed over every path."""
    totals = defaultdict(float)
    for path in product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in groupby(path) if label != blank)
        totals[labels] += math.exp(sum(map(float, log_probs[range(len(path)), path])))
    return totals


class Hybrid(torch.nn.Module):
    """One encoder, under a CTC head and an attention decoder that share a vocabulary."""

    def __init__(self, vocabulary, seed, max_labels=8):
        super().__init__()
        torch.manual_seed(seed)
        self.labels, self.max_labels = shared_labels(vocabulary), max_labels
        self.end = vocabulary.blank
        self.encoder, self.ctc = torch.nn.Linear(5, 8), torch.nn.Linear(8, len(vocabulary))
        self.embedding = torch.nn.Embedding(len(vocabulary), 8)
        self.cell, self.head = torch.nn.GRUCell(8, 8), torch.nn.Linear(8, len(vocabulary))
        self.requires_grad_(False)

    def encode(self, frames):
        memory = self.encoder(3 * torch.randn(frames, 5))
        return self.ctc(memory).log_softmax(-1).numpy(), memory.numpy()

    def step(self, memory, states, labels):
        states = self.cell(self.embedding(torch.tensor(labels)), states)
        memory = torch.from_numpy(memory)
        heard = (states @ memory.T).softmax(-1) @ memory
        return states, self.head(states + heard).log_softmax(-1).numpy()

    def log_prob(self, memory, labels):
        """Of a whole sequence and its end, with no beam."""
        states, total = torch.zeros(1, 8), 0.0
        for before, label in zip([self.end, *labels], [*labels, self.end], strict=True):
            states, log_probs = self.step(memory, states, [before])
            total += float(log_probs[0, label])
        return total

    def open(self, memory):
        return _Scorer(self, memory)


class _Scorer:
    def __init__(self, model, memory):
        self.model, self.memory, self.states = model, memory, torch.zeros(1, 8)

    def start(self):
        return self.advance([0], [self.model.end])

    def advance(self, parents, labels):
        self.states, log_probs = self.model.step(self.memory, self.states[parents], labels)
        return Proposals(np.tile(np.arange(log_probs.shape[1]), (len(labels), 1)), log_probs)
