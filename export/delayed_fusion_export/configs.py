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
        # An int8 graph may scale by its whole batch, and a CPU gains little from batches.
        "encoder_batch": 1 if manifest.precision == "int8" else 16,
        "placement": "kind: KIND_GPU gpus: [0]" if manifest.device == "cuda" else "kind: KIND_CPU",
    }

    def fill(path: str, encoder_backend: str = "onnxruntime") -> str:
        template = Template((files("delayed_fusion_model_repository") / path).read_text())
        return template.substitute(values, encoder_backend=encoder_backend)

    models = ["frontend", "encoder", "beam_search", *["llm"] * bool(manifest.llm_spec)]
    paths = [f"{model}/{name}" for model in models for name in ("config.pbtxt", "1/model.py")]
    return {
        **{path: fill(path) for path in [*paths, "transcribe/config.pbtxt"]},
        # Triton wants a version folder, and copying tools drop an empty one.
        "transcribe/1/.keep": "",
        f"encoder/configs/{PYTHON_ENCODER_CONFIG}.pbtxt": fill("encoder/config.pbtxt", "python"),
    }
