"""A small in-domain LM over the CTC model's own labels, for shallow fusion.

It is a one-layer LSTM in NumPy. A step costs far less than a call to another process, so
unlike the LLM it runs inside the search.
"""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import ModelError, first_line

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Nlm:
    """inputs: [labels, 4 * size], recurrent: [size, 4 * size], head: [size + 1, labels]

    The gates are in torch's order, with their biases in `inputs`. The blank starts a sequence.
    """

    inputs: Floats
    recurrent: Floats
    head: Floats

    @classmethod
    def load(cls, path: Path, vocabulary: Vocabulary) -> "Nlm":
        try:
            with np.load(path) as file:
                if file["format_version"] > FORMAT_VERSION:
                    raise ValueError("it is from a later release: upgrade delayed-fusion")
                if file["spelling"].tolist() != vocabulary.spelling:
                    raise ValueError("it was trained for the labels of another CTC model")
                return cls(file["inputs"], file["recurrent"], file["head"])
        except (BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError) as error:
            raise ModelError(f"cannot load the NLM {path}: {first_line(error)}") from error

    def save(self, path: Path, vocabulary: Vocabulary) -> None:
        with path.open("wb") as file:
            np.savez(
                file, format_version=FORMAT_VERSION, spelling=vocabulary.spelling, **vars(self)
            )

    def step(self, state: Floats | None, label: int) -> tuple[Floats, Floats]:
        """The [2, size] state after `label`, and the log-probabilities of the next label."""
        hidden, cell = np.zeros((2, len(self.recurrent)), np.float32) if state is None else state
        gates = (self.inputs[label] + _product(hidden, self.recurrent)).reshape(4, -1)
        admit, keep, _, emit = 0.5 + 0.5 * np.tanh(0.5 * gates)
        cell = keep * cell + admit * np.tanh(gates[2])
        hidden = emit * np.tanh(cell)
        logits = _product(hidden, self.head[:-1]) + self.head[-1]
        logits -= logits.max()
        return np.stack([hidden, cell]), logits - np.log(np.exp(logits).sum())


class History:
    """A hypothesis's labels, as the NLM has seen them. `bias` is what they add to its score."""

    __slots__ = ("_before", "_label", "_model", "_next", "bias")

    def __init__(
        self, model: tuple[Nlm, float, float], before: Floats | None, label: int, bias: float = 0.0
    ) -> None:
        self.bias = bias
        self._model, self._before, self._label = model, before, label
        self._next: tuple[Floats, Floats] | None = None

    def then(self, label: int) -> "History":
        """Only a history that survives to be extended costs a step."""
        nlm, weight, bonus = self._model
        state, log_probs = self._next = self._next or nlm.step(self._before, self._label)
        return History(
            self._model, state, label, self.bias + weight * log_probs.item(label) + bonus
        )


def _product(vector: Floats, matrix: Floats) -> Floats:
    # Not BLAS, whose threads would then spin beside the encoder.
    product: Floats = np.einsum("i,ij->j", vector, matrix)
    return product
