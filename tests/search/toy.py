"""A third kind of model, as another package would bring it. It hears tones as letters.

Its windows are whole turns, its graph gives each tenth of a second's spectrum, and its search
writes one word for each window.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from delayed_fusion import Vocabulary, Word
from delayed_fusion.errors import RequestError
from delayed_fusion.fusion.search import Final
from delayed_fusion.search.protocol import EncoderShape, ModelSpec, Reading
from delayed_fusion.windowing.windower import Tick, Windower

FRAME = 1600
LETTERS = {"a": 300, "b": 700, "c": 1100}


def tones(word):
    seconds = np.arange(FRAME) / 16000
    return np.concatenate([np.sin(2 * np.pi * LETTERS[c] * seconds) for c in word], dtype="f4")


def graph():
    filters = numpy_helper.from_array(np.stack([tones(c) for c in LETTERS], axis=1), "filters")
    nodes = [
        helper.make_node("MatMul", ["FEATURES", "filters"], ["TONES"]),
        helper.make_node("Identity", ["LENGTH"], ["FRAMES"]),
    ]
    value, real, whole = helper.make_tensor_value_info, TensorProto.FLOAT, TensorProto.INT32
    inputs = [value("FEATURES", real, ["b", "n", FRAME]), value("LENGTH", whole, ["b", 1])]
    outputs = [value("TONES", real, ["b", "n", len(LETTERS)]), value("FRAMES", whole, ["b", 1])]
    network = helper.make_graph(nodes, "toy", inputs, outputs, [filters])
    return helper.make_model(network, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])


class TurnWindower(Windower):
    def _cut(self, position, tick):
        if tick is Tick.TURN_END:
            length = len(self._audio(position))
            yield self._window(length, length, closes=True, ends_turn=True)
            self._drop(length)


class ToneSearch:
    def __init__(self, options, language):
        self.language = language

    def read(self, window, encoded):
        """The LLM chooses whether the word is read forwards or backwards."""
        heard = "".join(list(LETTERS)[best] for best in encoded["ears"].argmax(axis=1))
        scores = yield from self.language.score([heard, heard[::-1]])
        word = Word(max(scores, key=scores.get), window.start / 16000, window.end / 16000, 1.0)
        return Reading(Final((word,)), "")


class ToySpec(ModelSpec):
    kind: str = "toy"

    @property
    def vocabulary(self):
        return Vocabulary(["", *LETTERS], 0)

    @property
    def encoders(self):
        return {"ears": EncoderShape((-1, FRAME), "TONES", (-1, len(LETTERS)))}

    def check(self, options):
        if options.nbest > 1:
            raise RequestError("a toy has no alternatives")

    def windower(self, options):
        return TurnWindower(options, FRAME)

    def encoder_inputs(self, window, options):
        return {"ears": window.samples.reshape(-1, FRAME)}

    def load(self, folder):
        return ToneSearch
