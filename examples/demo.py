"""Exports the default models, starts Triton, transcribes files over gRPC, and stops."""

import sys

from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import cached_export

print("Exporting the default models. The first run downloads 2.7 GB, and takes a few minutes.")
with Server(cached_export()) as server, Client(server.url) as client:
    print(f"Triton is ready on {server.url}.")
    for name in sys.argv[1:]:
        transcript = client.transcribe(name)
        print(f"{name}: {transcript.text}")
        print(f"  {transcript.stats}")
