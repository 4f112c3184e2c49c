"""A small in-domain LM over the CTC model's own labels, for shallow fusion.

It is a one-layer LSTM. A step costs far less than a call to another process, so unlike the LLM
it runs inside the compiled search.
"""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import ModelError, first_line

FORMAT_VERSION = 1


class Lstm(NamedTuple):
    """inputs: [labels, 4 * size], recurrent: [size, 4 * size], head: [size + 1, labels]

    The gates are in torch's order, with their biases in `inputs`. The blank starts a sequence.
    """

    inputs: Floats
    recurrent: Floats
    head: Floats

    @classmethod
    def load(cls, path: Path, vocabulary: Vocabulary) -> "Lstm":
        try:
            with np.load(path) as file:
                if file["format_version"] > FORMAT_VERSION:
                    raise ValueError("it is from a later release: upgrade delayed-fusion")
                if file["spelling"].tolist() != vocabulary.spelling:
                    raise ValueError("it was trained for the labels of another CTC model")
                lstm = cls(*(np.ascontiguousarray(file[name], "f4") for name in cls._fields))
            # The compiled search checks no index.
            labels, size = len(vocabulary), len(lstm.recurrent)
            if [a.shape for a in lstm] != [
                (labels, 4 * size),
                (size, 4 * size),
                (size + 1, labels),
            ]:
                raise ValueError("its arrays do not fit each other")
            return lstm
        except (BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError) as error:
            raise ModelError(f"cannot load the NLM {path}: {first_line(error)}") from error

    def save(self, path: Path, vocabulary: Vocabulary) -> None:
        with path.open("wb") as file:
            np.savez(
                file, format_version=FORMAT_VERSION, spelling=vocabulary.spelling, **self._asdict()
            )


NO_LSTM = Lstm(*np.zeros((3, 0, 0), np.float32))
