"""The three ports of a `tritonserver`, and what its launcher asks of them over HTTP."""

import json
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from delayed_fusion.errors import ServerError
from delayed_fusion.wire import METRIC_PREFIX
from delayed_fusion_cli.listening import cannot_listen
from delayed_fusion_cli.triton.security import Security
from delayed_fusion_export.configs import write_texts

LOOPBACK = "127.0.0.1"
Address = tuple[str, int]

READINESS_MODEL = "readiness"
"""Triton is not ready while any model has failed to load. This one is made to fail, or to load."""
_TENSOR = [{"name": "NOTHING", "data_type": "TYPE_BOOL", "dims": [1]}]
_READINESS_CONFIG = {"input": _TENSOR, "output": _TENSOR, "instance_group": [{"kind": "KIND_CPU"}]}


class Endpoints:
    """`public` is where clients connect. With TLS, `triton`'s HTTP port lies behind a relay."""

    def __init__(self, host: str, ports: dict[str, int], security: Security) -> None:
        self._security = security
        with ExitStack() as held:
            self.public = {name: _claim(held, (host, port), name) for name, port in ports.items()}
            self.triton = dict(self.public)
            if security.certificate:
                self.triton["http"] = _claim(held, (LOOPBACK, 0), "http")
            if len(set(self.public.values())) < len(ports):
                raise ServerError("cannot listen on one port for two of gRPC, HTTP and metrics")
            self._claims = held.pop_all()

    def release(self) -> None:
        """Give up the claims on the ports, once the server has stopped."""
        self._claims.close()

    def triton_flags(self, grpc: Address | None = None) -> list[str]:
        """`grpc` is where Triton listens for that, if it lies behind a relay too."""
        return [
            flag
            for name, (host, port) in (self.triton | ({"grpc": grpc} if grpc else {})).items()
            for flag in (f"--{name}-address={host}", f"--{name}-port={port}")
        ]

    def is_live(self) -> bool:
        return self._answers("http", "/v2/health/live")

    def is_ready(self) -> bool:
        """The metrics port is the last of the three to listen."""
        return self._answers("http", "/v2/health/ready") and self._answers("metrics", "/metrics")

    def metrics(self) -> dict[str, float]:
        """Our own, by their names without the prefix."""
        text = self._request("metrics", "GET", "/metrics")
        return {
            sample.name.removeprefix(METRIC_PREFIX): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name.startswith(METRIC_PREFIX)
        }

    def wake_search(self) -> None:
        """Send the search a first request, which it refuses, so that it measures the encoder."""
        inputs = [
            {"name": "CUT", "datatype": "UINT8", "shape": [1, 1], "data": [0]},
            {"name": "SAMPLES", "datatype": "FP32", "shape": [1, 1], "data": [0]},
        ]
        sequence = {"sequence_id": 1, "sequence_start": True, "sequence_end": True}
        with suppress(HTTPException, OSError):
            request = {"inputs": inputs, "parameters": sequence}
            self._request("http", "POST", "/v2/models/beam_search/infer", request)

    def set_ready(self, ready: bool) -> None:
        """Turn Triton's own readiness, for HTTP and gRPC alike. Requests are served either way."""
        path = f"/v2/repository/models/{READINESS_MODEL}"
        config = json.dumps({**_READINESS_CONFIG, "backend": "python" if ready else "none"})
        with suppress(HTTPException, OSError):  # The load that is meant to fail does.
            self._request("http", "POST", f"{path}/load", {"parameters": {"config": config}})
            self._request("http", "POST", f"{path}/unload", {})

    def _answers(self, endpoint: str, path: str) -> bool:
        try:
            self._request(endpoint, "GET", path)
        except (HTTPException, OSError):
            return False
        return True

    def _request(self, endpoint: str, method: str, path: str, body: object = None) -> str:
        host, port = self.triton[endpoint]
        with closing(HTTPConnection(LOOPBACK if host == "0.0.0.0" else host, port, 5)) as http:
            if body is None:
                http.request(method, path)
            else:
                http.request(method, path, json.dumps(body), self._security.launcher_headers)
            if (response := http.getresponse()).status != 200:
                raise HTTPException(response.status)
            return response.read().decode()


def add_readiness_model(repository: Path) -> None:
    source = "class TritonPythonModel:\n    def execute(self, requests):\n        pass\n"
    write_texts(repository, {f"{READINESS_MODEL}/1/model.py": source})


def _claim(held: ExitStack, address: Address, purpose: str) -> Address:
    """Triton would find a port taken only after it had loaded every model.

    The socket does not listen. So a server may still bind there, but no connection gets the port.
    """
    claim = held.enter_context(socket.socket())
    claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        claim.bind(address)
    except OSError as error:
        raise cannot_listen(*address, f"--{purpose}-port", error) from None
    return address[0], claim.getsockname()[1]
