"""Byte labels, and scripts with no spaces."""

from itertools import pairwise

import numpy as np
import pytest

from delayed_fusion import Stats, Update, Word
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion.text.subtitles import cues
from delayed_fusion_client.replay import Splice
from tests.helpers import Bigrams
from tests.text.test_writer import decode, spoken

BYTES = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁caf", "▁au", "は"]
CHINESE = "今天北京的天气很好我们去公园散步"
HANZI = ["<pad>", *sorted(set(CHINESE)), "背", "北京的", "背京的"]


def in_bytes(text):
    return [f"<0x{byte:02X}>" for byte in text.encode()]


@pytest.mark.parametrize(
    ("labels", "text", "words"),
    [
        (["▁caf", "<0xC3>", "<0xA9>", "▁au"], "café au", 2),
        ([*in_bytes("鬱"), "は", *in_bytes("鬱 x")], "鬱は鬱 x", 4),
        (["▁caf", "<0xC3>", "▁au", "<0x20>", "<0xA9>", "▁au"], "caf au au", 3),
        (["▁caf", "<0x0A>", *in_bytes("\u00a0"), "▁au"], "caf au", 2),
    ],
)
def test_byte_labels_spell_their_letters_and_stray_ones_nothing(labels, text, words):
    found = decode(spoken(labels, BYTES), BYTES, Bigrams(), nbest=2)
    assert (found.text, found.alternatives[0].text, len(found.words)) == (text, text, words)


def test_a_hotword_may_be_spelled_in_bytes():
    frames = spoken(["▁caf", "<0xC3>", "<0xA8>"], BYTES, **{"<0xA8>": "_30"})
    frames[4, BYTES.index("<0xA9>")] = -1
    assert decode(frames, BYTES, hotwords=["Café"]).text == "Café"


def test_160_characters_with_no_space_are_fused_and_timed_like_words():
    llm = Bigrams()
    found = decode(spoken(CHINESE * 10, HANZI), HANZI, llm, fusion="shortest")
    assert found.text == CHINESE * 10
    assert len(found.words) == 160 and all(a.end <= b.start for a, b in pairwise(found.words))
    assert len(llm.requests) > 100
    assert not any(
        " " in text for texts in llm.texts() for text in np.char.lstrip(texts, "transcript: ")
    )
    lines = [line for cue in cues(found.words) for line in cue.lines]
    assert "".join(lines) == found.text and max(map(len, lines)) <= 21


@pytest.mark.parametrize("labels", [list("今天背京的天气"), ["今", "天", "背京的", "天", "气"]])
def test_a_hotword_is_found_inside_unspaced_text_and_inside_a_label(labels):
    frames = spoken(labels, HANZI)
    row = np.flatnonzero(frames[:, [HANZI.index("背"), -1]].max(axis=1) == 0).item()
    frames[row, HANZI.index("北" if "背" in labels else "北京的")] = -1
    assert decode(frames, HANZI).text == "今天背京的天气"
    assert decode(frames, HANZI, hotwords=["北京"]).text == "今天北京的天气"


def test_a_resumed_stream_gains_no_space():
    splice = Splice()
    first = splice(Update(words=(Word("今日", 0, 1, 1), Word("は", 1, 2, 1)), stats=Stats(2)))
    splice.restart(1)
    second = splice(Update(words=(Word("は", 0, 1, 1), Word("晴れ", 1, 2, 1))))
    assert first.text + second.text == "今日は晴れ"


def test_an_llm_has_no_say_in_a_language_that_it_breaks_into_bytes():
    class English(Bigrams):
        def __call__(self, text):
            return [0, *(text[::4].encode() if text.isascii() else text.encode())]

    frames = spoken(CHINESE * 2, HANZI, **{"北": "_0.5"})
    assert (
        decode(frames, HANZI, llm := English(), lm_weight=5, fusion="rescore").text == CHINESE * 2
    )
    assert not llm.requests


def test_character_errors_need_no_spaces():
    assert Errors.count(["今日は晴れ。"], ["今日わ 晴れ"], "basic", "character").wer == 20
