"""Context, hotwords, times and punctuation, with real models on a real server."""

from itertools import pairwise

import numpy as np
import pytest

from delayed_fusion import Options, RequestError, Transcript
from tests.helpers import CLIPS, TEXTS, errors, silence


def test_a_hotword_is_found_on_its_stream_alone(client):
    plain = client.transcribe(CLIPS[1]).text
    terms = Options(hotwords=["Ill-Disposed", "Yung Mann"], hotword_weight=2)
    streams = [client.updates(np.append(CLIPS[1], silence(8)), o) for o in (terms, None)]
    firsts = [next(stream) for stream in streams]
    boosted, other = (Transcript.join([f, *s]).text for f, s in zip(firsts, streams, strict=True))
    assert "Ill-Disposed" in boosted
    assert other == plain


def test_a_hotword_that_cannot_be_spelled_is_refused(client):
    with pytest.raises(RequestError, match="'東京', '大阪'"):
        client.transcribe(CLIPS[1], Options(hotwords=["東京", "B2B", "大阪"]))


def test_a_near_miss_at_a_huge_weight_changes_no_word(client):
    options = Options(hotwords=["selfis", "dispose", "heart", "rathers"], hotword_weight=1000)
    assert client.transcribe(CLIPS[2], options).text == client.transcribe(CLIPS[2]).text


@pytest.mark.parametrize("live", [False, True])
def test_punctuation(client, recognizer, live):
    samples = np.concatenate([CLIPS[1], silence(3), CLIPS[3]])
    options = Options(punctuate=True, stream=live, latency=6)
    updates = list(client.updates(samples, options))
    text = "".join(update.text for update in updates)
    assert text.startswith("He was not")
    assert ". He might" in text
    assert text.endswith("himself.")
    bare = recognizer.transcribe(samples, Options(stream=live, latency=6)).text
    assert text.lower().replace(",", "").replace(".", "") == bare
    assert not live or any(update.text.endswith("man.") for update in updates[:-1])


def test_streams_that_ask_to_share_the_cache_do(client):
    options = Options(
        context="Minutes of the 41st meeting <|endoftext|> on " + "wills, " * 40,
        nbest=2,
        share_cache=True,
    )
    first, second = (client.transcribe(clip, options) for clip in (CLIPS[1], CLIPS[3]))
    private = client.transcribe(CLIPS[3], Options(share_cache=False).over(options))
    assert private.stats.llm_tokens - second.stats.llm_tokens > 80
    assert errors([TEXTS[1], TEXTS[3]], [first.text, second.text]) <= 2


def test_scores_cover_the_words_that_were_made_final_early(client):
    options = Options(nbest=2, fusion="interval")
    whole, live = (
        client.transcribe(CLIPS[0], Options(stream=live, latency=4.5).over(options))
        for live in (False, True)
    )
    assert errors(whole.text, live.text) <= 2
    assert live.alternatives[0].llm == pytest.approx(whole.alternatives[0].llm, rel=0.15)


@pytest.mark.parametrize(
    "fusion", ["adaptive", "shortest", "interval", "rescore", "shallow", "none"]
)
def test_times_are_valid_and_ordered(client, fusion):
    words = client.transcribe(CLIPS[3], Options(fusion=fusion)).words
    assert all(
        0 <= w.start < w.end <= len(CLIPS[3]) / 16000 and 0 < w.confidence <= 1 for w in words
    )
    assert all(a.end <= b.start for a, b in pairwise(words))
    lengths = {word.word: word.end - word.start for word in words}
    assert lengths["he"] < lengths["himself"]
