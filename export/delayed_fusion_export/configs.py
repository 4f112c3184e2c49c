"""Fills in the checked-in Triton models for one export."""

from importlib.resources import files
from pathlib import Path
from string import Template

from delayed_fusion.repository.deployment import WATCH_SECONDS
from delayed_fusion.repository.layout import ENGINE, MANIFEST, PYTHON_ENCODER_CONFIG
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.protocol import EncoderShape
from delayed_fusion_export.tensorrt_engine import PROFILES

_WATCH_STEP = """\
  step {{
    model_name: "watch"
    model_version: -1
    input_map {{ key: "ANSWER" value: "answer_{}" }}
    output_map {{ key: "ANSWER" value: "answer_{}" }}
  }}"""
_PYTHON_ENCODER_BATCH = 16


def repository_texts(manifest: Manifest) -> dict[str, str]:
    """The text of each file that is not a model's own, by its path in the repository."""
    deployment = manifest.deployment
    steps = len(WATCH_SECONDS) - 1  # The search makes the first wait.
    values = {
        "llm_placement": _placement(manifest, deployment.llm_devices),
        "search_instances": deployment.search_instances,
        # The frontend enforces our limits, and ends in Triton the streams that it has dropped.
        # Triton's own limits lie beyond.
        "slots": deployment.max_streams + 2 * deployment.max_failed_streams,
        "idle_microseconds": round(1e6 * deployment.triton_idle_seconds),
        "watch_steps": "\n".join(_WATCH_STEP.format(step, step + 1) for step in range(steps)),
        "last_answer": steps,
    }
    models = ["frontend", "beam_search", "watch", "status", *["llm"] * bool(manifest.llm_spec)]
    paths = [f"{model}/{name}" for model in models for name in ("config.pbtxt", "1/model.py")]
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
    """One config for Triton's own backend, and one that runs the same graph in Python."""
    placement = _placement(manifest, [manifest.deployment.encoder_gpu])
    native = {
        "name": name,
        "backend": "onnxruntime",
        "batch": shape.max_batch,
        "ragged": "false",
        "placement": placement,
        "feature_dims": list(shape.features),
        "output_name": shape.output_name,
        "output_dims": list(shape.output),
    }
    python = native | {"backend": "python", "batch": _PYTHON_ENCODER_BATCH, "ragged": "true"}
    if manifest.deployment.backend == "tensorrt" and name == ENGINE.parts[0]:
        numbers = "".join(f' profile: "{number}"' for number in range(PROFILES))
        native |= {"backend": "tensorrt", "placement": placement + numbers}
    return {
        f"{name}/config.pbtxt": _fill("encoder/config.pbtxt", native),
        f"{name}/configs/{PYTHON_ENCODER_CONFIG}.pbtxt": _fill("encoder/config.pbtxt", python),
        f"{name}/1/model.py": _fill("encoder/1/model.py", {}),
    }


def _placement(manifest: Manifest, gpus: list[int]) -> str:
    if manifest.device == "cpu":
        return "kind: KIND_CPU"
    return f"kind: KIND_GPU gpus: [{gpus[0]}]" if len(gpus) == 1 else "kind: KIND_MODEL"


def _fill(path: str, values: dict[str, object]) -> str:
    template = files("delayed_fusion_model_repository") / path
    return Template(template.read_text()).substitute(values)
