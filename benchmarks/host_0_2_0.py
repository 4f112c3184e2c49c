"""The stand-ins of host.py for release 0.2.0. It is run in a checkout of that release."""

import json
import sys
from functools import cache
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
_HOP_SAMPLES, _FRAME_ROWS = 160, 8


@cache
def tables() -> dict:
    return dict(np.load(FOLDER / "tables.npz"))


def mark_features() -> None:
    """This release's encoder gets no samples, so their place on the tape goes in the features."""
    from delayed_fusion.acoustic.spec import AcousticSpec

    signs, plain = tables()["signs"], AcousticSpec.encoder_input
    by_signs = {row.tobytes(): frame for frame, row in enumerate(signs)}

    def marked(spec: AcousticSpec, samples: np.ndarray) -> tuple[np.ndarray, int]:
        features, length = plain(spec, samples)
        features[0, 0] = by_signs.get((samples[: signs.shape[1]] > 0).tobytes(), 0)
        return features, length

    AcousticSpec.encoder_input = marked


class Encoder:
    def __init__(self, *_: object) -> None:
        best = tables()["best"]
        self._log_probs = np.full((len(best), 1025), -1e4, np.float32)
        np.put_along_axis(self._log_probs, best[:, 1, ::-1].astype(int), best[:, 0, ::-1], axis=1)

    def run(self, features: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        frames = features[:, :1, 0].astype(int) + np.arange(features.shape[1] // _FRAME_ROWS + 1)
        return self._log_probs.take(frames, axis=0, mode="wrap"), lengths // _FRAME_ROWS


class Runtime:
    pass_tokens = 768

    def __init__(self, _: Path, spec: object, slots: int) -> None:
        self.spec, self.slots, self._tokens = spec, slots, np.zeros(slots, np.int64)

    def __call__(self, step: tuple) -> np.ndarray:
        self._tokens[step.new[0]] = step.new[4]
        parents = np.concatenate([step.past[0], step.new[0]])[step.edges[0]]
        pairs, known = self._tokens[parents] << 32 | step.edges[1], tables()["pairs"]
        places = np.searchsorted(known, pairs) % len(known)
        return np.where(known[places] == pairs, tables()["pair_scores"][places], -8.0)


def serve() -> None:
    """Say where the server is, and keep it until stdin ends."""
    from transformers.audio_utils import mel_filter_bank

    from delayed_fusion.repository import MANIFEST, Manifest
    from delayed_fusion_cli.triton.server import Server
    from delayed_fusion_export.configs import triton_files

    recorded = json.loads(tables()["manifest"].item())
    bank = mel_filter_bank(257, 80, 0, 8000, 16_000, "slaney", "slaney").T
    features = {"kind": "log_mel", "fft_samples": 512, "window_samples": 400, "preemphasis": 0.97}
    features["hop_samples"] = _HOP_SAMPLES
    features["filters"] = [(int(np.argmax(row > 0)), np.trim_zeros(row).tolist()) for row in bank]
    tuned = ("beam", "margin", "lm_weight", "word_bonus", "letter_bonus")
    manifest = Manifest(
        **{"asr": "", "llm": "tape", "nlm": None, "device": "cpu", "precision": "fp16"},
        cache_megabytes=24_576,
        deployment={},
        # perf_analyzer repeats its sequences, which a shared cache would answer for nothing.
        defaults={"share_cache": False, **{name: recorded["tuned"][name] for name in tuned}},
        llm_spec=recorded["llm_spec"],
        acoustic={**recorded["model"]["acoustic"], "features": features, "pad_rows": 200},
    )
    texts = triton_files(manifest) | {
        MANIFEST: manifest.model_dump_json(),
        "llm/1/model/tokenizer.json": tables()["tokenizer"].item(),
    }
    for model, change in {
        "frontend": "host_0_2_0.mark_features()",
        "encoder": "import delayed_fusion_backends.encoder as m; m.Encoder = host_0_2_0.Encoder",
        "llm": "import delayed_fusion.llm.language_model as m; m.OnnxRuntime = host_0_2_0.Runtime",
    }.items():
        texts[f"{model}/1/model.py"] += f"import host_0_2_0\n{change}\n"
    for path, text in texts.items():
        (file := FOLDER / "repository" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    with Server(FOLDER / "repository") as server:
        print(server.process.pid, server.url, server.metrics_url, flush=True)
        sys.stdin.read()
