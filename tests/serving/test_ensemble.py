"""The whole ensemble on a real tritonserver, through stock tritonclient."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import tritonclient.grpc as grpc
from scipy import signal

from delayed_fusion import Options, Transcript
from tests.helpers import CLIPS, TEXTS, errors, silence
from tests.serving.helpers import Stream, tensor


def llm_counts(url):
    stats = grpc.InferenceServerClient(url).get_inference_statistics("llm").model_stats[0]
    return np.array([stats.inference_count, stats.execution_count])


@pytest.mark.parametrize(
    "fusion", ["adaptive", "shortest", "interval", "rescore", "shallow", "none"]
)
def test_the_server_and_this_process_agree(client, recognizer, fusion):
    options = Options(fusion=fusion)
    served, local = client.transcribe(CLIPS[2], options), recognizer.transcribe(CLIPS[2], options)
    assert served.words == local.words
    assert errors(TEXTS[2], served.text) <= 1


@pytest.mark.parametrize("size", [320, 4001, 160_000])
def test_chunks_of_any_size_give_the_same_text(server, recognizer, size):
    assert Stream(server.url).send_all(CLIPS[3], size) == recognizer.transcribe(CLIPS[3]).text


def test_a_minute_in_one_request(server):
    samples = np.concatenate(CLIPS * 4)
    assert len(samples) > 60 * 16000
    reference = " ".join(TEXTS * 4)
    assert errors(reference, Stream(server.url).send(samples, end=True)) < 0.1 * len(
        reference.split()
    )


def test_a_burst_of_chunks_is_counted_in_order(server):
    stream = Stream(server.url, {"stream": True, "fusion": "shortest"})
    text = "".join(stream.burst(np.array_split(CLIPS[2], 60)))
    assert errors(TEXTS[2], text) <= 1


def test_another_sample_rate(server):
    doubled = np.repeat(CLIPS[1], 2)
    assert errors(TEXTS[1], Stream(server.url, {"sample_rate": 32000}).send_all(doubled, 7001)) <= 1


@pytest.mark.parametrize("samples", [silence(0), silence(3), CLIPS[0][16000:16800]], ids=len)
def test_nothing_to_hear_is_empty_text(server, samples):
    assert Stream(server.url).send(samples, end=True) == ""


def test_empty_chunks_and_an_empty_end(server, recognizer):
    stream = Stream(server.url)
    texts = [stream.send(silence(0)), stream.send(CLIPS[1]), stream.send(silence(0), end=True)]
    assert "".join(texts) == recognizer.transcribe(CLIPS[1]).text


def test_eight_streams_share_llm_calls(server, client):
    options = Options(fusion="shortest")
    alone = [client.transcribe(clip, options).text for clip in CLIPS]
    before = llm_counts(server.url)
    # So much work for the LLM that streams wait for it, and not for the encoder, on any machine.
    heavy = Options(fusion="shortest", margin=12, context="A novel. " * 60)
    together = list(client.transcribe_many(CLIPS * 2, heavy))
    rows, calls = llm_counts(server.url) - before
    assert rows == sum(result.stats.llm_calls for result in together)
    assert rows > calls
    assert [result.text for result in client.transcribe_many(CLIPS * 2, options)] == alone * 2


@pytest.mark.parametrize(
    ("options", "samples", "cause"),
    [
        ({"beem": 2}, CLIPS[1], "unknown option 'beem'"),
        ({"beam": 10_000}, CLIPS[1], "option 'beam'"),
        ({"context": "7 " * 50_001}, CLIPS[1], "option 'context'"),
        ({"hotwords": ["a"] * 5001}, CLIPS[1], "option 'hotwords'"),
        (None, np.append(CLIPS[1], np.float32("nan")), "NaN"),
        (None, np.append(CLIPS[1], np.float32("inf")), "infinite"),
        (None, silence(121), "limit of 120 s"),
        (None, CLIPS[1].astype(np.float64), "FP32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_fails_alone(server, recognizer, options, samples, cause):
    with ThreadPoolExecutor(3) as pool:
        jobs = [(None, CLIPS[1]), (options, samples), (None, CLIPS[1])]
        first, bad, last = [pool.submit(Stream(server.url, o).send, s, True) for o, s in jobs]
    assert cause in str(bad.exception())
    assert first.result() == last.result() == recognizer.transcribe(CLIPS[1]).text


@pytest.mark.parametrize(
    "offsets", [(0, 2000), (0, 1000, 1000), (1000,)], ids=["lost", "repeated", "swapped"]
)
def test_a_chunk_out_of_place_ends_its_stream(server, offsets):
    stream, chunk = Stream(server.url), CLIPS[0][:1000]
    for offset in offsets[:-1]:
        stream.send(chunk, offset=offset)
    with pytest.raises(grpc.InferenceServerException, match="lost, repeated or reordered"):
        stream.send(chunk, offset=offsets[-1])
    with pytest.raises(grpc.InferenceServerException, match="lost, repeated or reordered"):
        stream.send(chunk, end=True)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (
            "llm",
            {
                "TOKENS": np.int32([[0, 5]]),
                "LENGTHS": np.int32([[1, 1]]),
                "OWNER": np.int64([[0, 0]]),
            },
        ),
        ("encoder", {"FEATURES": np.zeros((1, 4000, 1), "f4"), "LENGTH": np.int32([[4000]])}),
        (
            "beam_search",
            {"CUT": np.frombuffer(b"0 {}", "u1")[None], "SAMPLES": np.zeros((1, 1), "f4")},
        ),
    ],
)
def test_a_client_cannot_get_past_admission_by_calling_an_inner_model(server, model, inputs):
    tensors = [tensor(*item) for item in inputs.items()]
    whole = {"sequence_id": 9, "sequence_start": True, "sequence_end": True}
    with pytest.raises(grpc.InferenceServerException, match="call 'transcribe'"):
        grpc.InferenceServerClient(server.url).infer(model, tensors, **whole)


@pytest.mark.parametrize("live", [False, True])
def test_the_same_windows_are_encoded_whatever_the_chunks(server, client, live):
    samples, found = np.concatenate([CLIPS[1], silence(3), CLIPS[3]]), set()
    for size in (320, 16_000, len(samples)):
        with client.session(Options(stream=live, latency=6, fusion="none")) as session:
            updates = [session.send(samples[i : i + size]) for i in range(0, len(samples), size)]
            whole = Transcript.join([*updates, session.send(silence(0), last=True)])
        found.add((whole.words, whole.stats.encoded_seconds))
    assert len(found) == 1


def test_every_step_at_another_rate_brings_an_update(server):
    samples = signal.resample_poly(CLIPS[2][:64_000], 441, 160).astype("f4")
    stream = Stream(server.url, {"stream": True, "latency": 2, "sample_rate": 44_100})
    encoded = []
    for chunk in np.split(samples, 6):
        result = stream.triton.infer(**stream.request(chunk, end=False)).as_numpy("RESULT").item()
        encoded.append(json.loads(result)["stats"]["encoded_seconds"])
    stream.send(silence(0), end=True)
    assert all(before < after for before, after in pairwise(encoded))
