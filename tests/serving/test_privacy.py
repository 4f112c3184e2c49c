"""No client learns of another's text, under default settings."""

import numpy as np
import pytest
import tritonclient.grpc as grpc

from delayed_fusion import Options
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, cached_export
from tests.helpers import CLIPS, SMALL_ASR, silence
from tests.serving.helpers import Stream, text_of, wait_until

SECRET = "The patient in room nine is " + "very " * 30 + "ill."


def cost(client, clip, **options):
    return client.transcribe(clip, Options(fusion="rescore", nbest=2, **options)).stats.llm_tokens


@pytest.mark.parametrize("more", [{}, {"punctuate": True}, {"share_cache": True}], ids=str)
def test_a_right_guess_at_another_streams_text_costs_no_less(client, more):
    context = f"{more} {SECRET}"
    cost(client, CLIPS[1], punctuate=True)  # The server's own prompts are cached for all.
    cost(client, CLIPS[1], context=context, punctuate=True)
    guess = cost(client, CLIPS[1], context=context, **more)
    assert guess == cost(client, CLIPS[1], context=context, **{**more, "share_cache": False}) > 40


def test_only_the_operators_prompt_is_shared(repository):
    defaults = Options(context=SECRET, beam=3, margin=20)
    with (
        Server(cached_export(Recipe(asr=SMALL_ASR), defaults)) as server,
        Client(server.url) as client,
    ):
        first, second, third = (cost(client, CLIPS[1]) for _ in range(3))
        assert first - 30 > second == third > 8
        assert cost(client, CLIPS[1], context=SECRET[:-1]) > second + 30
        # The operator's beam holds too, however many alternatives are asked for.
        assert len(client.transcribe(CLIPS[1], Options(nbest=10)).alternatives) <= 3


@pytest.mark.parametrize("offsets", [False, True])
def test_two_streams_with_one_id_get_errors_and_no_words(server, offsets):
    first = Stream(server.url)
    second, third = (Stream(server.url, id=first.id) for _ in range(2))
    first.send(CLIPS[0][:40_000], offset=0 if offsets else None)
    for stream, offset in ((second, 0), (first, 40_000), (third, 0), (second, 40_000)):
        with pytest.raises(grpc.InferenceServerException, match="used this sequence id"):
            stream.send(CLIPS[2][:40_000], offset=offset if offsets else None)
    with pytest.raises(grpc.InferenceServerException, match="used this sequence id"):
        first.send(silence(0), end=True)


def test_whole_recordings_may_share_an_id(server, recognizer):
    triton, texts = grpc.InferenceServerClient(server.url), {}
    calls = [
        triton.async_infer(
            **Stream(triton, id=4711).request(CLIPS[i], end=True),
            callback=lambda result, error, i=i: texts.update({i: error or text_of(result)}),
        )
        for i in (1, 3)
    ]
    wait_until(lambda: len(texts) == len(calls))
    assert texts == {i: recognizer.transcribe(CLIPS[i]).text for i in (1, 3)}


def test_an_id_can_be_used_again_after_its_stream_has_failed(server, recognizer):
    with pytest.raises(grpc.InferenceServerException, match="NaN"):
        (failed := Stream(server.url)).send(np.full(9, np.nan, "f4"))
    again = Stream(server.url, id=failed.id)
    assert again.send_all(CLIPS[1], 20_000) == recognizer.transcribe(CLIPS[1]).text
