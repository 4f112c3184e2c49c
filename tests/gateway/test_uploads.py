"""`/v1/audio/transcriptions`, through OpenAI's SDK, on a real server."""

import asyncio
import math
import zlib

import httpx2
import openai as errors_of
import pytest
import srt
import webvtt
from openai.types.audio import TranscriptionDiarized

from delayed_fusion import Options
from delayed_fusion_gateway.languages import language_of
from tests.audio.helpers import delayed, together, write
from tests.gateway.helpers import TWO_TURNS, async_sdk, of, strictly
from tests.helpers import CLIPS, FILES, SMALL_ASR, TEXTS, errors

WORD = {"word": "a", "start": 0, "end": 1}
FORMATS = "json", "text", "srt", "vtt", "verbose_json", "diarized_json"


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    return write(tmp_path_factory.mktemp("audio") / "talk.mp3", TWO_TURNS)


@pytest.fixture(scope="module")
def expected(recognizer):
    return recognizer.transcribe(FILES[1])


@pytest.fixture
def create(openai):
    def call(file=FILES[1], **fields):
        return openai.audio.transcriptions.create(model="whisper-1", file=file, **fields)

    return call


def text_in(answer, format_):
    if format_ == "srt":
        return " ".join(cue.content for cue in srt.parse(answer))
    if format_ == "vtt":
        return " ".join(cue.text for cue in webvtt.from_string(answer))
    return answer.removesuffix("\n") if format_ == "text" else strictly(answer).text


@pytest.mark.parametrize("format_", FORMATS)
def test_each_format_has_the_text_of_grpc(create, client, format_):
    assert text_in(create(response_format=format_), format_) == client.transcribe(FILES[1]).text


def test_the_async_sdk_gets_every_format_and_a_stream(api, expected):
    async def main():
        async with async_sdk(api.url) as client:
            create, given = client.audio.transcriptions.create, {"model": "x", "file": FILES[1]}
            answers = await asyncio.gather(*(create(response_format=f, **given) for f in FORMATS))
            return answers, [event async for event in await create(stream=True, **given)]

    answers, events = asyncio.run(main())
    assert {*map(text_in, answers, FORMATS), events[-1].text} == {expected.text}


def test_the_verbose_fields_are_computed(create, client, talk):
    answer = strictly(
        create(talk, response_format="verbose_json", timestamp_granularities=["word", "segment"])
    )
    words = client.transcribe(talk).words
    assert [(w.word, w.start, w.end) for w in answer.words] == [
        (w.word, w.start, w.end) for w in words
    ]
    assert (answer.language, answer.duration) == ("english", pytest.approx(11.3, abs=0.1))
    assert [segment.id for segment in answer.segments] == [0, 1]
    assert "".join(segment.text for segment in answer.segments) == f" {answer.text}"
    for segment in answer.segments:
        own = [word.confidence for word in words if segment.start <= word.start < segment.end]
        data = bytes(segment.tokens)
        assert data.decode() == segment.text
        assert segment.avg_logprob == pytest.approx(math.log(math.prod(own)) / len(own), abs=0.01)
        assert segment.compression_ratio == pytest.approx(
            len(data) / len(zlib.compress(data)), 1e-3
        )
        assert segment.no_speech_prob < 0.01


@pytest.mark.parametrize(
    ("text", "candidates", "language"),
    [
        ("Das Wetter ist heute schön.", ["en", "de", "ja"], "german"),
        ("今日はいい天気です。", ["en", "de", "ja"], "japanese"),
        ("Il fait très beau aujourd'hui, et nous sortons.", [], "french"),
        ("", ["en", "de"], "undetermined"),
    ],
)
def test_the_language_is_that_of_the_text(text, candidates, language):
    assert language_of(text, candidates) == language


def test_a_stream_gives_final_text_as_it_comes(create, client, talk):
    events = [strictly(event) for event in create(talk, stream=True, include=["logprobs"])]
    *deltas, done = events
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == client.transcribe(talk).text
    assert "".join(token.token for event in deltas for token in event.logprobs) == done.text
    assert [event.progress for event in deltas] == pytest.approx([10 / 11.3, 1], abs=0.02)


def test_a_call_is_diarized_by_its_channels(create, tmp_path):
    call = write(tmp_path / "call.flac", together(delayed(CLIPS[1], 4), CLIPS[3]))
    whole = create(call, response_format="diarized_json", chunking_strategy={"type": "server_vad"})
    segments = TranscriptionDiarized.model_validate(whole.to_dict()).segments
    assert [segment.speaker for segment in segments] == ["B", "A"]
    assert errors([TEXTS[3], TEXTS[1]], [segment.text for segment in segments]) <= 2
    streamed = of(list(create(call, response_format="diarized_json", stream=True)), "segment")
    assert [event.to_dict() for event in streamed] == [segment.to_dict() for segment in segments]


def test_keywords_prompts_and_our_own_options_reach_the_search(create, client):
    hinted = create(keywords=["Ill-Disposed"], language="en-GB", temperature=0)
    assert "Ill-Disposed" in hinted.text
    prompt = "A talk about a young man."
    scores = [
        create(prompt=given, extra_body={"nbest": 2}).alternatives[0]["llm"]
        for given in ("", prompt)
    ]
    there = client.transcribe(FILES[1], Options(context=prompt, nbest=2)).alternatives[0].llm
    assert scores[0] != pytest.approx(scores[1], abs=0.5) == there


def test_raw_g711_is_known_by_its_name(create, tmp_path):
    file = write(tmp_path / "call.ul", CLIPS[1], codec="pcm_mulaw", rate=8000, format="mulaw")
    assert errors(TEXTS[1], create(file).text) <= 2


def test_our_model_is_listed(openai):
    (model,) = openai.models.list()
    assert (strictly(model).id, model.languages) == (SMALL_ASR, ["en"])
    assert openai.models.retrieve("whisper-1").id == SMALL_ASR


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"language": "de"}, "language", "lacks 'de'"),
        ({"languages": ["en", "xx"]}, "languages", "'xx'"),
        ({"response_format": "xml"}, "response_format", "'json'"),
        ({"known_speaker_names": ["Ann"]}, "known_speaker_names", "channel"),
        ({"timestamp_granularities": ["letter"]}, "timestamp_granularities", "'word'"),
        ({"keywords": ["東京"]}, None, "東京"),
        ({"extra_body": {"beam": 0}}, None, "'beam'"),
        ({"extra_body": {"bean": 4}}, None, "unknown option 'bean'"),
        ({"file": ("a.wav", b"")}, "file", "empty"),
        ({"file": ("a.wav", b"words " * 99)}, "file", "not audio"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(create, fields, param, cause, stream):
    with pytest.raises(errors_of.BadRequestError, match=cause) as refusal:
        create(stream=stream, **fields)
    assert (refusal.value.param, refusal.value.type) == (param, "invalid_request_error")


def test_a_cut_off_file_is_an_error_that_has_the_text_before_the_cut(create, tmp_path):
    data = write(tmp_path / "talk.flac", TWO_TURNS).read_bytes()
    file = "talk.flac", data[: len(data) * 3 // 4]
    with pytest.raises(errors_of.BadRequestError) as refusal:
        create(file)
    assert refusal.value.body["text"].startswith("he was not")
    heard = []
    with pytest.raises(errors_of.APIError, match="cut off"):
        heard.extend(event.delta for event in create(file, stream=True))
    assert "".join(heard) == refusal.value.body["text"]


@pytest.mark.parametrize(
    ("path", "request_", "status"),
    [
        ("audio/transcriptions", {"json": {"file": "a.wav"}}, 400),
        ("audio/transcriptions", {"files": {"file": (None, "a.wav")}}, 400),
        ("audio/transcriptions", {"files": [("file", b"a"), ("file", b"b")]}, 400),
        ("audio/transcriptions", {"headers": {"content-type": "multipart/form-data"}}, 400),
        ("audio/transcriptions", {"files": [("prompt", (None, "a" * 10**5))] * 11}, 413),
        ("audio/translations", {}, 404),
        ("models", {}, 405),
        ("documents", {"json": {"format": "srt", "words": [WORD] * 3001}}, 400),
        ("documents", {"content": b"{"}, 400),
        ("documents", {"json": {"format": "srt", "words": [WORD | {"word": "a\n\nb"}]}}, 400),
    ],
)
def test_a_malformed_request_gets_an_error_in_openais_shape(api, path, request_, status):
    answer = httpx2.post(f"{api.url}/v1/{path}", **request_)
    assert answer.status_code == status
    assert set(answer.json()["error"]) == {"message", "type", "param", "code"}
