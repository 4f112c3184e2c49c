"""Fills in the checked-in Triton models for one export."""

from importlib.resources import files
from string import Template

from delayed_fusion.repository import PYTHON_ENCODER_CONFIG, Manifest


def triton_files(manifest: Manifest) -> dict[str, str]:
    """Each file's text, by its path in the repository."""
    spec = manifest.acoustic
    values = {
        "feature_width": spec.features.width,
        "labels": len(spec.labels),
        "encoder_backend": "onnxruntime",
        "ragged": "false",
        # An int8 graph may scale by its whole batch, so it takes one window at a time.
        "encoder_batch": 1 if manifest.precision == "int8" else 16,
        "placement": "kind: KIND_GPU gpus: [0]" if manifest.device == "cuda" else "kind: KIND_CPU",
    }

    def fill(path: str, **changes: object) -> str:
        template = Template((files("delayed_fusion_model_repository") / path).read_text())
        return template.substitute(values, **changes)

    models = ["frontend", "encoder", "beam_search", *["llm"] * bool(manifest.llm_spec)]
    paths = [f"{model}/{name}" for model in models for name in ("config.pbtxt", "1/model.py")]
    return {
        **{path: fill(path) for path in [*paths, "transcribe/config.pbtxt"]},
        # Triton wants a version folder, and copying tools drop an empty one.
        "transcribe/1/.keep": "",
        f"encoder/configs/{PYTHON_ENCODER_CONFIG}.pbtxt": fill(
            "encoder/config.pbtxt", encoder_backend="python", ragged="true", encoder_batch=16
        ),
    }
