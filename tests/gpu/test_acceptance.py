"""The default models on a GPU, through the Triton on PATH. `deploy/accept` runs these."""

import numpy as np
import pytest
import torch

from delayed_fusion import Options
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, cached_export
from tests.helpers import CLIPS, TEXTS, errors, silence
from tests.serving.helpers import Stream

pytestmark = pytest.mark.gpu
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.mark.parametrize(
    "placement",
    [
        {"backend": "tensorrt"},
        {"backend": "torch"},
        {"backend": "onnxruntime", "search_instances": 2},
        pytest.param({"llm_gpus": "1"}, marks=two_gpus),
        pytest.param({"llm_gpus": "0,1"}, marks=two_gpus),
    ],
    ids=str,
)
def test_files_live_streams_and_the_longest_window(placement):
    with (
        Server(cached_export(Recipe(device="cuda", **placement))) as server,
        Client(server.url) as client,
    ):
        for options in (Options(), Options(fusion="shortest"), Options(stream=True)):
            results = list(client.transcribe_many(CLIPS * 8, options, in_flight=32))
            assert errors(TEXTS * 8, [result.text for result in results]) <= 8 * 4
            assert any(result.stats.llm_calls for result in results)
        assert client.transcribe(silence(5)).text == ""
        whole = Stream(server.url).send(np.concatenate(CLIPS * 6), end=True)
        assert errors(" ".join(TEXTS * 6), whole) <= 6 * 4
