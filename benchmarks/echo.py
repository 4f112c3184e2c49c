"""A real `tritonserver` whose `transcribe` hears nothing: it answers at once, with made-up words.

Two cores cannot decode hundreds of live streams, so this is what the gateway alone is timed on.
The file is also the code of both of its models.
"""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

WORD_SECONDS = 0.4
_TEXT = "data_type: TYPE_STRING dims: [1]"
_CONFIGS = {
    "status": f"""input {{ name: "ASK" data_type: TYPE_BOOL dims: [1] }}
        output {{ name: "STATUS" {_TEXT} }}""",
    "transcribe": f"""input [
          {{ name: "AUDIO" data_type: TYPE_FP32 dims: [-1] allow_ragged_batch: true }},
          {{ name: "OFFSET" data_type: TYPE_INT64 dims: [1] }},
          {{ name: "OPTIONS" {_TEXT} optional: true }},
          {{ name: "END_TURN" data_type: TYPE_BOOL dims: [1] optional: true }}]
        output [
          {{ name: "TEXT" {_TEXT} }}, {{ name: "PARTIAL" {_TEXT} }}, {{ name: "RESULT" {_TEXT} }}]
        sequence_batching {{
          max_sequence_idle_microseconds: 60000000 oldest {{ max_candidate_sequences: 4096 }} }}""",
}


class TritonPythonModel:
    def initialize(self, arguments):
        import triton_python_backend_utils

        self.triton, self.rates = triton_python_backend_utils, {}
        self.answer = self.status if arguments["model_name"] == "status" else self.transcribe

    def execute(self, requests):
        tensor, respond = self.triton.Tensor, self.triton.InferenceResponse
        return [
            respond([tensor(name, np.array([[text]], object)) for name, text in answer.items()])
            for answer in map(self.answer, requests)
        ]

    def status(self, _):
        return {"STATUS": json.dumps({"fingerprint": "", "live_load": 0, "work": {}})}

    def transcribe(self, request):
        given, key = {t.name(): t.as_numpy() for t in request.inputs()}, request.correlation_id()
        if "OPTIONS" in given:
            self.rates[key] = json.loads(given["OPTIONS"].item()).get("sample_rate", 16_000)
        start = given["OFFSET"].item() / self.rates[key]
        end = start + given["AUDIO"].size / self.rates[key]
        words = [
            {"word": "word", "start": time, "end": min(end, time + WORD_SECONDS), "confidence": 1}
            for time in np.arange(start, end, WORD_SECONDS).tolist()
        ]
        result = {"words": words, "stats": {"audio_seconds": end}}
        return {"TEXT": " word" * len(words), "PARTIAL": "so", "RESULT": json.dumps(result)}


@contextmanager
def echo_server() -> Iterator[str]:
    """Its gRPC address."""
    from delayed_fusion.errors import DelayedFusionError
    from delayed_fusion_cli.triton.installation import find_triton
    from delayed_fusion_client import Client

    with TemporaryDirectory() as folder:
        triton, models = find_triton(Path(folder)), Path(folder, "models")
        for name, config in _CONFIGS.items():
            (models / name / "1").mkdir(parents=True)
            (models / name / "1/model.py").write_text(Path(__file__).read_text())
            (models / name / "config.pbtxt").write_text(
                f'backend: "python" max_batch_size: 64 instance_group {{ kind: KIND_CPU }} {config}'
            )
        with socket.create_server(("127.0.0.1", 0)) as free:
            url = "{}:{}".format(*(address := free.getsockname()))
        flags = {
            "model-repository": models,
            "backend-directory": triton.backends,
            **dict(zip(("grpc-address", "grpc-port"), address, strict=True)),
            **dict.fromkeys(("allow-http", "allow-metrics", "log-info"), "false"),
            "exit-timeout-secs": 1,
        }
        command = [triton.binary, *(f"--{name}={value}" for name, value in flags.items())]
        with subprocess.Popen(command, env=triton.environment) as process, Client(url) as client:
            try:
                while process.poll() is None:
                    with suppress(DelayedFusionError):
                        client.status()
                        break
                    time.sleep(0.2)
                yield url
            finally:
                process.terminate()
