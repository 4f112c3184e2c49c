"""The exports for a GPU, as far as a CPU can check them."""

import ast
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from delayed_fusion import ModelError, Options, Recognizer, RequestError
from delayed_fusion.acoustic.encoder import GraphEncoder, onnx_graph
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_cli.triton.installation import MODELS_ENVIRONMENT
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, cached_export, export, tensorrt_engine
from delayed_fusion_export.quantize import layers_that_may_overflow
from tests.export.helpers import ENCODER_GRAPH, checked_configs
from tests.helpers import CLIPS, SMALL_ASR, TEXTS, errors, needs

TENSORRT = {"device": "cuda", "backend": "tensorrt"}


@pytest.fixture(scope="module")
def for_tensorrt(tiny_recipe, tiny_cache):
    placement = {"encoder_gpu": 1, "llm_gpus": "2,3", "search_instances": 4, "precision": None}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELAYED_FUSION_CACHE", str(tiny_cache))
        return cached_export(tiny_recipe.model_copy(update={**TENSORRT, **placement}))


@pytest.fixture(scope="module")
def real_for_tensorrt():
    return cached_export(Recipe(asr=SMALL_ASR, llm="none", **TENSORRT))


def test_the_configs_place_each_model(for_tensorrt):
    configs = checked_configs(for_tensorrt)
    (encoder,), (llm,), (search,) = (
        configs[m].instance_group for m in ("encoder", "llm", "beam_search")
    )
    assert configs["encoder"].backend == "tensorrt"
    assert (encoder.gpus, encoder.profile) == ([1], ["0", "1", "2", "3"])
    assert llm.kind == llm.KIND_MODEL
    assert search.count == 4


def test_the_graph_for_tensorrt_has_only_standard_operators_and_no_branch(real_for_tensorrt):
    checked_configs(real_for_tensorrt)
    graph = onnx.load(real_for_tensorrt / ENCODER_GRAPH, load_external_data=False).graph
    assert {node.domain for node in graph.node} == {""}
    assert "If" not in {node.op_type for node in graph.node}
    sizes = [(np.prod(t.dims), t.data_type == onnx.TensorProto.FLOAT16) for t in graph.initializer]
    assert sum(size for size, half in sizes if half) > 0.9 * sum(size for size, _ in sizes)


def test_the_half_precision_graph_keeps_the_wer(real_for_tensorrt, recognizer):
    on_the_cpu = {"encoder": GraphEncoder(onnx_graph(real_for_tensorrt / ENCODER_GRAPH))}
    half = Recognizer(real_for_tensorrt, encoders=on_the_cpu)
    greedy = Options(fusion="none", beam=1)
    ours, usual = (
        [r.text for r in one.transcribe_many(CLIPS, greedy)] for one in (half, recognizer)
    )
    assert errors(TEXTS, ours) <= errors(TEXTS, usual)


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from([0, 0.01, 0.3, 1, 9, 24.9, 120]), min_size=1, max_size=5),
    st.booleans(),
)
def test_the_profiles_cover_every_window(for_tensorrt, real_for_tensorrt, chunks, live):
    speech = np.concatenate(CLIPS * 7)
    for repository in (for_tensorrt, real_for_tensorrt):
        manifest = Manifest.read(repository)
        model, batching = manifest.model, manifest.batching("encoder")
        windower = model.windower(Options(stream=live, latency=10))
        for count, seconds in enumerate(chunks, 1):
            cut = windower.push(speech[: int(seconds * 16000)], count == len(chunks))
            for rows in (model.acoustic.rows(len(window.samples)) for window in cut.windows):
                assert any(
                    least[1] <= batching.padded(rows) <= most[1] and most[0] >= batching.limit(rows)
                    for least, _, most in tensorrt_engine.profiles(model.acoustic, batching)
                )


def test_a_layer_that_would_overflow_stays_in_fp32():
    layers = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4))
    layers[1].bias.data[0] = 60_000
    assert layers_that_may_overflow(layers, lambda: layers(torch.ones(4))) == {layers[1]}


def test_an_overflow_is_an_error_and_not_empty_text(tiny_recipe, tiny_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("DELAYED_FUSION_CACHE", str(tiny_cache))
    recipe = tiny_recipe.model_copy(update={"precision": "fp16", "llm": "none"})
    repository = export(tmp_path / "export", recipe)
    model = onnx.load(repository / ENCODER_GRAPH)
    weight = next(
        t for t in model.graph.initializer if t.data_type == t.FLOAT16 and len(t.dims) == 2
    )
    weight.raw_data = np.full(weight.dims, np.inf, np.float16).tobytes()
    onnx.save(model, repository / ENCODER_GRAPH)
    with (
        Server(repository) as server,
        Client(server.url) as client,
        pytest.raises(ModelError, match="NaN"),
    ):
        client.transcribe(CLIPS[1])


def test_tensorrt_is_refused_where_it_cannot_run(for_tensorrt, tiny_recipe):
    with pytest.raises(RequestError, match="need --device cuda"):
        cached_export(tiny_recipe.model_copy(update={"backend": "tensorrt"}))
    if not shutil.which("tritonserver"):
        with pytest.raises(ModelError, match="no tensorrt backend"), Server(for_tensorrt):
            pass


@pytest.mark.parametrize("major", [10, 11])
@needs(Path(sys.prefix, "tensorrt-11").exists(), "TensorRT's bindings, which .ci/run installs")
def test_the_builders_calls_exist_in_tensorrt(major, tmp_path):
    """NVIDIA's real bindings, over empty libraries: enough to list their classes."""
    owners = {
        "trt": "trt",
        "builder": "trt.Builder",
        "parser": "trt.OnnxParser",
        "config": "trt.IBuilderConfig",
        "profile": "trt.IOptimizationProfile",
        "runtime": "trt.Runtime",
        "engine": "trt.ICudaEngine",
        "context": "trt.IExecutionContext",
    }
    nodes = ast.walk(ast.parse(inspect.getsource(tensorrt_engine)))
    paths = [ast.unparse(node).partition(".") for node in nodes if isinstance(node, ast.Attribute)]
    uses = [f"{owners[first]}.{rest}" for first, _, rest in paths if first in owners]
    assert {"trt.Builder.build_serialized_network", "trt.IExecutionContext.execute_async_v3"} < set(
        uses
    )
    makers = [
        "InferBuilder",
        "InferRefitter",
        "InferRuntime",
        "NvOnnxParser",
        "NvOnnxParserRefitter",
    ]
    symbols = [f"create{name}_INTERNAL" for name in makers]
    symbols += ["getBuilderPluginRegistry", "getNvOnnxParserVersion", "getPluginRegistry"]
    source = "".join(f"void {name}(void) {{}}" for name in [*symbols, "initLibNvInferPlugins"])
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        library = tmp_path / f"lib{name}.so.{major}"
        build = ["gcc", "-shared", "-x", "c", "-", "-o", library]
        subprocess.run(build, input=source, text=True, check=True)
    version = f"assert trt.__version__.startswith('{major}.')"
    script = ["import tensorrt_bindings as trt", version, *uses]
    where = {"LD_LIBRARY_PATH": tmp_path, "PYTHONPATH": Path(sys.prefix, f"tensorrt-{major}")}
    subprocess.run(
        [MODELS_ENVIRONMENT / "bin/python3", "-c", "\n".join(script)], env=where, check=True
    )
