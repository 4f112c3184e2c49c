"""The LLM reads another speaker's words where they were said."""

import numpy as np
import pytest

from delayed_fusion import Options, RequestError, Word
from delayed_fusion.acoustic.features import Waveform
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.fusion.driver import drive_one
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.results import text_of
from delayed_fusion.search.ctc.reader import FrameReader
from delayed_fusion.windowing.window import Window
from delayed_fusion.wire import pack_overheard, unpack_overheard
from tests.helpers import CLIPS, Bigrams
from tests.text.test_writer import ENGLISH, spoken

SPEC = AcousticSpec(labels=ENGLISH, blank=0, frame_samples=320, features=Waveform(normalize=False))


def read(overheard):
    """This speaker says "hello there" in the first half second, and "a kat" after 2.5 s."""
    pause = np.repeat(spoken(" ")[1:], 100, axis=0)
    frames = np.concatenate([spoken("hello there "), pause, spoken("a kat", k="c1")], dtype="f4")
    samples = np.resize(CLIPS[0][16000:], 320 * len(frames))
    llm, options = Bigrams(), Options()
    language = LanguageScore(options, llm)
    language.overheard.add(Word(word, end - 0.1, end, 1) for word, end in overheard)
    window = Window(0, len(samples), len(samples), True, True, 0, samples)
    reading = FrameReader(SPEC, None, options, language).read(window, {"encoder": frames})
    text, last = text_of(drive_one(reading, llm.score).final.words), llm.requests[-1]
    return text, "".join(map(chr, last.context + last.continuations[0]))


@pytest.mark.parametrize(
    ("overheard", "before_the_answer"),
    [
        ([], "hello there"),
        ([("which", 1.0), ("pet", 1.5)], "hello there which pet"),
        ([("pet", 1.5), ("which", 1.0), ("later", 9)], "hello there which pet"),
        ([("yes", 0.3)], "hello there yes"),  # An interruption cuts no phrase.
    ],
)
def test_they_come_between_the_phrases_and_are_never_written(overheard, before_the_answer):
    text, prompt = read(overheard)
    assert text in ("hello there a kat", "hello there a cat")
    assert f"transcript: {before_the_answer} a " in prompt


def test_only_the_newest_cross_the_wire():
    words = [Word(f"w{n}", n, n, 1.0) for n in range(1000)]
    assert unpack_overheard(pack_overheard(words)) == words[-200:]


@pytest.mark.parametrize("text", [7, "{", '[["a"]]', '[["a", NaN]]', f'[["{"a" * 101}", 1]]'])
def test_a_malformed_list_is_refused(text):
    with pytest.raises(RequestError, match="overheard"):
        unpack_overheard(text)
