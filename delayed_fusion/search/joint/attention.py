"""The attention decoder: what the search asks of one, and an exported one in ONNX Runtime."""

import json
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats, Ints
from delayed_fusion.errors import ModelError, first_line
from delayed_fusion.onnx_session import DECODER_THREADS, open_session, run
from delayed_fusion.search.joint.labels import Labels
from delayed_fusion.search.joint.spec import AttentionSpec

LABELS_FILE = "labels.json"


class Proposals(NamedTuple):
    """[hypotheses, candidates]: likely next labels, among which the end always is."""

    labels: Ints
    log_probs: Floats


class AttentionScorer(Protocol):
    """Follows a beam through one segment, and owns whatever it caches."""

    def start(self) -> Proposals:
        """For the empty hypothesis."""

    def advance(self, parents: Ints, labels: Ints) -> Proposals:
        """The beam becomes these rows of the last answer, each with its label after it."""


class AttentionDecoder(Protocol):
    labels: Labels
    max_labels: int

    def open(self, memory: Floats) -> AttentionScorer:
        """`memory` is its encoder's output for a segment."""


class OnnxDecoder:
    """It runs on the CPU, beside the search, which needs its answer for every label."""

    def __init__(self, graph: Path, spec: AttentionSpec, vocabulary: Vocabulary) -> None:
        self.spec = spec
        self.max_labels = spec.max_labels
        file = graph.with_name(LABELS_FILE)
        try:
            self.labels = Labels.spelled(json.loads(file.read_bytes()), vocabulary)
        except (OSError, KeyError, ValueError) as error:
            raise ModelError(f"cannot read {file}: {first_line(error)}") from error
        self.session = open_session(graph, threads=DECODER_THREADS)

    def open(self, memory: Floats) -> AttentionScorer:
        return _CachedScorer(self, memory)


class _CachedScorer:
    """A label's keys and values lie in one slot, which all the hypotheses that have it attend to.

    So the beam is reordered by reordering masks, and the cache is never copied.
    """

    def __init__(self, decoder: OnnxDecoder, memory: Floats) -> None:
        self._decoder = decoder
        self._memory = memory
        self._pool = np.zeros((1, 2 * decoder.spec.layers, decoder.spec.width), np.float32)
        self._sees = np.zeros((1, 1), bool)  # [hypotheses, slots]

    def start(self) -> Proposals:
        prompt = np.array(self._decoder.spec.prompt)
        sees = self._sees.repeat(len(prompt), axis=0)
        labels, log_probs = self._run(prompt, sees, np.tri(len(prompt), dtype=bool))
        self._sees = self._sees[-1:]
        return Proposals(labels[-1:], log_probs[-1:])

    def advance(self, parents: Ints, labels: Ints) -> Proposals:
        return self._run(labels, self._sees[parents], np.eye(len(labels), dtype=bool))

    def _run(self, labels: Ints, sees: NDArray[np.bool_], mutual: NDArray[np.bool_]) -> Proposals:
        """Each label attends to the slots that it `sees`, and to the new labels in `mutual`."""
        mask = np.hstack([sees, mutual])
        inputs = {"labels": labels, "mask": mask, "pool": self._pool, "memory": self._memory}
        proposed, log_probs, rows = run(self._decoder.session, inputs, "attention decoder")

        if (lacking := len(labels) - int(np.count_nonzero(~sees.any(axis=0)))) > 0:
            more = 0, lacking + 16
            self._pool, sees = (
                np.pad(self._pool, (more, (0, 0), (0, 0))),
                np.pad(sees, ((0, 0), more)),
            )
        slots = np.flatnonzero(~sees.any(axis=0))[: len(labels)]
        self._pool[slots], sees[:, slots] = rows, mutual
        self._sees = sees
        return Proposals(proposed, log_probs)
