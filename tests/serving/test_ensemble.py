"""The whole ensemble on a real tritonserver, through stock tritonclient."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpc

from delayed_fusion import Options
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
    together = list(
        client.transcribe_many(CLIPS * 2, Options(fusion="shortest", context="A novel."))
    )
    rows, calls = llm_counts(server.url) - before
    assert rows == sum(result.stats.llm_calls for result in together)
    assert rows > calls
    assert [result.text for result in client.transcribe_many(CLIPS * 2, options)] == alone * 2


@pytest.mark.parametrize(
    ("options", "samples", "cause"),
    [
        ({"beem": 2}, CLIPS[1], "unknown option 'beem'"),
        ({"beam": 10_000}, CLIPS[1], "option 'beam'"),
        ({"context": "7 " * 1900}, CLIPS[1], "option 'context'"),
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
    ("model", "inputs", "cause"),
    [
        ("llm", {"TOKENS": [[0, 10**6]], "LENGTHS": [[1, 1]]}, "token ids"),
        ("llm", {"TOKENS": [[0, 5]], "LENGTHS": [[1, 9]]}, "LENGTHS"),
        ("encoder", {"FEATURES": [[[0.0]] * 3], "LENGTH": [[3]]}, "encoder failed"),
        ("encoder", {"FEATURES": [[[0.0]] * 3], "LENGTH": [[9]]}, "LENGTH must"),
        ("encoder", {"FEATURES": [[[np.nan]] * 3], "LENGTH": [[3]]}, "NaN"),
    ],
)
def test_inner_models_check_their_inputs(server, model, inputs, cause):
    tensors = [
        tensor(k, np.array(v, np.float32 if k == "FEATURES" else np.int32))
        for k, v in inputs.items()
    ]
    with pytest.raises(grpc.InferenceServerException, match=cause):
        grpc.InferenceServerClient(server.url).infer(model, tensors)
