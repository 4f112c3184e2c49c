import io
from itertools import pairwise

import srt
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import Word
from delayed_fusion.text.subtitles import cues, subtitles

FORMS = ["a", "the", "house,", "ended.", "internationalization", "naïve", "서울"]
MARKUP = ["-->", "<i>", "</b>", "&amp;", "AT&T", "{\\an8}", "NOTE", "7"]


def timed(entries, start=0.0):
    words = []
    for form, gap, length in entries:
        words.append(Word(form, round(start + gap, 3), round(start + gap + length, 3), 1.0))
        start = words[-1].end
    return words


def speech(forms):
    entry = st.tuples(
        st.sampled_from(forms),
        st.sampled_from([0, 0, 0.1, 0.5, 3]),
        st.sampled_from([0.02, 0.3, 1]),
    )
    return st.builds(timed, st.lists(entry, max_size=60), st.sampled_from([0, 3590, 400_000]))


@given(speech(FORMS + MARKUP))
def test_independent_parsers_read_every_word_back(words):
    text, starts = [word.word for word in words], [cue.start for cue in cues(words)]
    parsed = list(srt.parse("".join(subtitles(words, "srt"))))
    content = " ".join(cue.content for cue in parsed)
    assert content.replace("\N{WORD JOINER}", "").split() == text
    assert not any(markup in content for markup in ("-->", "<i", "</", "{\\", "&amp"))
    assert [round(cue.start.total_seconds(), 3) for cue in parsed] == starts

    captions = webvtt.from_buffer(io.StringIO("".join(subtitles(words, "vtt"))))
    assert " ".join(caption.text for caption in captions).split() == text
    assert len(captions) == len(starts)


@given(speech(FORMS))
def test_cues_are_readable(words):
    found = list(cues(words))
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 42 for cue in found)
    assert all(0 < cue.end - cue.start <= 7.001 for cue in found)
    for cue, following in pairwise(found):
        assert cue.end <= following.start
        assert cue.end - cue.start >= 0.999 or cue.end == following.start


def test_cues_break_at_sentences_pauses_and_commas():
    text = "It had rained all night. When the morning came at last over the hills,"
    text += " we set out for the village where"
    words = timed([*((word, 0, 0.2) for word in text.split()), ("she", 2, 0.2), ("lived.", 0, 0.2)])
    assert [" ".join(cue.lines) for cue in cues(words)] == [
        "It had rained all night.",
        "When the morning came at last over the hills, we set out for the village where",
        "she lived.",
    ]
    words = timed((word, 0, 0.2) for word in f"{text} she had lived".split())
    assert " ".join(list(cues(words))[1].lines).endswith("hills,")


def test_a_cue_never_mixes_speakers_and_overlaps_only_where_they_do():
    speech = [
        *(Word(word, at * 0.3, at * 0.3 + 0.25, 1, 0) for at, word in enumerate("abcdef")),
        Word("mm", 0.7, 0.9, 1, 1),
        Word("yes", 2.0, 2.2, 1, 1),
        Word("good", 2.4, 2.6, 1, 0),
    ]
    found = list(cues(sorted(speech, key=lambda word: word.start)))
    assert [cue.lines for cue in found] == [["a b c d e f"], ["mm"], ["yes"], ["good"]]
    assert [(cue.start, cue.end) for cue in found[:3]] == [(0, 1.75), (0.7, 1.7), (2.0, 2.4)]
