"""Fills in the checked-in Triton models for one export."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

from delayed_fusion.repository.deployment import WATCH_SECONDS
from delayed_fusion.repository.layout import ENGINE, MANIFEST, PYTHON_ENCODER_CONFIG, batcher_of
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.protocol import EncoderShape

_MODEL_FILES = "config.pbtxt", "1/model.py"
_ON_CPU = "kind: KIND_CPU"
_WATCH_STEP = """\
  step {{
    model_name: "watch"
    model_version: -1
    input_map {{ key: "ANSWER" value: "answer_{}" }}
    output_map {{ key: "ANSWER" value: "answer_{}" }}
  }}"""
# Each profile would otherwise get as much memory as the largest.
_TENSORRT_PARAMETERS = """\
parameters {
  key: "execution_context_allocation_strategy"
  value { string_value: "ON_PROFILE_CHANGE" }
}"""


def repository_texts(manifest: Manifest) -> dict[str, str]:
    """The text of each file that is not a model's own, by its path in the repository."""
    deployment = manifest.deployment
    steps = len(WATCH_SECONDS) - 1  # The search makes the first wait.
    values = {
        "llm_placement": _placement(manifest, deployment.llm_devices),
        "frontend_instances": deployment.frontend_instances,
        "search_instances": deployment.search_instances,
        # The frontend enforces our limits, and ends in Triton the streams that it has dropped.
        # Triton's own limits lie beyond.
        "slots": deployment.max_streams + 2 * deployment.max_failed_streams,
        "idle_microseconds": round(1e6 * deployment.triton_idle_seconds),
        "watch_steps": "\n".join(_WATCH_STEP.format(step, step + 1) for step in range(steps)),
        "last_answer": steps,
    }
    models = ["frontend", "beam_search", "watch", "status", *["llm"] * bool(manifest.llm_spec)]
    paths = [f"{model}/{name}" for model in models for name in _MODEL_FILES]
    texts = {path: _fill(path, values) for path in [*paths, "transcribe/config.pbtxt"]}
    texts["transcribe/1/.keep"] = ""  # Triton wants this folder, and copying drops an empty one.
    for name, shape in manifest.model.encoders.items():
        texts |= _encoder_texts(manifest, name, shape)
    return {**texts, MANIFEST: manifest.model_dump_json(indent=1)}


def write_texts(folder: Path, texts: dict[str, str]) -> None:
    for path, text in texts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")


def _encoder_texts(manifest: Manifest, name: str, shape: EncoderShape) -> dict[str, str]:
    """A batcher. For a graph, also a config for Triton's own backend and one for Python."""
    on_device = _placement(manifest, [manifest.deployment.encoder_gpu])
    batcher, batching = batcher_of(name), manifest.batching(name)
    dims = {"feature_dims": list(shape.features), "output_dims": list(shape.output)}
    placement = on_device if shape.torch_dtype else _ON_CPU
    values = {"batcher": batcher, "placement": placement, **dims}
    texts = {f"{batcher}/{file}": _fill(f"batcher/{file}", values) for file in _MODEL_FILES}
    if shape.torch_dtype:
        return texts
    python = {
        "name": name,
        "backend": "python",
        "batch": batching.most_windows,
        "placement": on_device,
        "output_name": shape.output_name,
        "parameters": "",
        **dims,
    }
    native = python | {"backend": "onnxruntime"}
    if manifest.deployment.backend == "tensorrt" and name == ENGINE.parts[0]:
        profiles = "".join(f' profile: "{number}"' for number in range(len(batching.limits)))
        native["backend"], native["parameters"] = "tensorrt", _TENSORRT_PARAMETERS
        native["placement"] = on_device + profiles
    return texts | {
        f"{name}/config.pbtxt": _fill("encoder/config.pbtxt", native),
        f"{name}/configs/{PYTHON_ENCODER_CONFIG}.pbtxt": _fill("encoder/config.pbtxt", python),
        f"{name}/1/model.py": _fill("encoder/1/model.py", {}),
    }


def _placement(manifest: Manifest, gpus: list[int]) -> str:
    if manifest.device == "cpu":
        return _ON_CPU
    return f"kind: KIND_GPU gpus: [{gpus[0]}]" if len(gpus) == 1 else "kind: KIND_MODEL"


def _fill(path: str, values: Mapping[str, object]) -> str:
    template = files("delayed_fusion_model_repository") / path
    return Template(template.read_text()).substitute(values)
