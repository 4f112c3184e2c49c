"""Exports the default models, starts Triton, and transcribes files without and with the LLM."""

import sys
from difflib import SequenceMatcher

from delayed_fusion import Options
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import cached_export

print("Exporting the default models. The first run downloads 2.7 GB, and takes a few minutes.")
with Server(cached_export()) as server, Client(server.url) as client:
    print(f"Triton is ready on {server.url}.")
    for name in sys.argv[1:]:
        greedy = client.transcribe(name, Options(fusion="none", beam=1))
        fused = client.transcribe(name)
        print(f"{name}\n  greedy:       {greedy.text}\n  with the LLM: {fused.text}")
        before, after = greedy.text.split(), fused.text.split()
        for kind, a, b, c, d in SequenceMatcher(None, before, after).get_opcodes():
            if kind != "equal":
                print(f"  changed:      {' '.join(before[a:b])!r} to {' '.join(after[c:d])!r}")
        print(f"  {fused.stats}")
