"""Fills in the checked-in Triton models for one export."""

import re
from importlib.resources import files
from string import Template

from delayed_fusion.options import SAMPLE_RATE
from delayed_fusion.repository import PYTHON_ENCODER_CONFIG, Manifest
from delayed_fusion_export.tensorrt_engine import profiles


def triton_files(manifest: Manifest) -> dict[str, str]:
    """Each file's text, by its path in the repository."""
    spec, attention, deployment = manifest.acoustic, manifest.attention_spec, manifest.deployment
    tensorrt = deployment.backend == "tensorrt"

    def place(*gpus: int) -> str:
        if manifest.device == "cpu":
            return "kind: KIND_CPU"
        return f"kind: KIND_GPU gpus: [{gpus[0]}]" if len(gpus) == 1 else "kind: KIND_MODEL"

    numbers = range(len(profiles(spec)) if tensorrt else 0)
    values = {
        "feature_width": spec.features.width,
        "labels": len(spec.labels),
        "encoder_backend": deployment.backend,
        "ragged": "false",
        "encoder_batch": spec.max_batch,
        "encoder_placement": place(deployment.encoder_gpu)
        + "".join(f' profile: "{n}"' for n in numbers),
        "warm_up_rows": spec.rows(8 * SAMPLE_RATE),
        "llm_placement": place(*deployment.llm_devices),
        "search_instances": deployment.search_instances,
        # The frontend enforces our limits, and names them. Triton's lie beyond, with room for
        # the streams that were refused or evicted and never sent their END.
        "slots": 4 * deployment.max_streams + 64,
        "idle_microseconds": round(2e6 * deployment.max_idle_seconds),
    }
    if attention:
        values |= {
            "attention_backend": "onnxruntime",
            "attention_batch": 1,
            "attention_placement": place(deployment.encoder_gpu),
            "attention_bands": attention.features.width,
            "attention_width": attention.width,
        }

    def fill(path: str, **changes: object) -> str:
        text = (files("delayed_fusion_model_repository") / path).read_text()
        text = re.sub(r" *# joint$" if attention else r"^.*# joint\n", "", text, flags=re.MULTILINE)
        return Template(text).substitute(values, **changes)

    encoders = ["encoder", *["attention_encoder"] * bool(attention)]
    models = ["frontend", *encoders, "beam_search", *["llm"] * bool(manifest.llm_spec)]
    paths = [f"{model}/{name}" for model in models for name in ("config.pbtxt", "1/model.py")]
    texts = {path: fill(path) for path in [*paths, "transcribe/config.pbtxt"]}
    # A little-endian INT32 of 100. A length of 0 would let the graph skip its work.
    texts["encoder/warmup/length"] = "\x64\0\0\0"
    texts["transcribe/1/.keep"] = ""  # Triton wants this folder, and copying drops an empty one.
    for model in encoders:
        texts[f"{model}/configs/{PYTHON_ENCODER_CONFIG}.pbtxt"] = fill(
            f"{model}/config.pbtxt",
            encoder_backend="python",
            attention_backend="python",
            ragged="true",
            encoder_batch=16,
            attention_batch=16,
            encoder_placement=place(deployment.encoder_gpu),
        )
    return texts
