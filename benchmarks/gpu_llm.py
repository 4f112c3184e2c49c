"""Replays recorded scoring requests on random weights of real shapes. It downloads nothing.

    python benchmarks/gpu_llm.py replay [--shape toy]
    python benchmarks/gpu_llm.py record MANIFEST   # rewrites benchmarks/requests.json

The baseline is the paper's way: each stream's hypotheses as a padded batch on the stock cache.
"""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import torch
import transformers
import typer
from shapes import random_llm

from delayed_fusion.fusion.beam import shared_prefix
from delayed_fusion.llm.checkpoint import as_tree
from delayed_fusion.llm.request import ScoreRequest
from delayed_fusion.llm.scorer import Scorer
from delayed_fusion.llm.torch_runtime import TorchRuntime

REQUESTS = Path(__file__).with_name("requests.json")
Trace = list[ScoreRequest]
app = typer.Typer()


@app.command()
def record(manifest: Path, clips: int = 32) -> None:
    """Record what the default models ask. Token ids are renumbered, so no text is kept."""
    from delayed_fusion import Options, Recognizer
    from delayed_fusion.evaluation.datasets import read_dataset
    from delayed_fusion_export import cached_export

    numbers, traces = {}, {}

    def number(tokens: Sequence[int]) -> list[int]:
        return [numbers.setdefault(token, len(numbers)) for token in tokens]

    def spy(requests: Sequence[ScoreRequest]) -> object:
        for request in requests:
            rows = [number(row) for row in request.continuations]
            shared = shared_prefix(rows)
            calls.append([number(request.context), rows[0][:shared], [r[shared:] for r in rows]])
        return recognizer.llm.score(requests)

    recognizer = Recognizer(cached_export(), score=spy)
    for fusion in ("shortest", "adaptive"):
        for utterance in read_dataset(manifest)[::5][:clips]:
            traces.setdefault(fusion, []).append(calls := [])
            recognizer.transcribe(utterance.audio, Options(fusion=fusion, beam=10))
    REQUESTS.write_text(json.dumps(traces, separators=(",", ":")) + "\n")


class PaddedBatch:
    """One stream. Each hypothesis takes the cache row that shares the most tokens with it."""

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        self.model = model
        self.rows: list[list[int]] = []

    @torch.inference_mode()
    def __call__(self, request: ScoreRequest) -> list[float]:
        device = self.model.device
        rows = [[*request.context, *tokens] for tokens in request.continuations]
        kept = 0
        if self.rows:
            matches = [
                max((shared_prefix([r, old]), i) for i, old in enumerate(self.rows)) for r in rows
            ]
            kept = min(length for length, _ in matches) - 1
            parents = torch.tensor([index for _, index in matches], device=device)
            self.cache.batch_select_indices(parents)
            if extra := self.cache.get_seq_length() - kept:
                self.cache.crop(-extra)
            known = self.log_probs[parents, :kept]
        else:
            self.cache = transformers.DynamicCache()
            known = torch.zeros(len(rows), 0, device=device)
        width = max(kept + 2, *map(len, rows))
        ids = torch.tensor([row + [0] * (width - len(row)) for row in rows], device=device)
        logits = self.model(ids[:, kept:-1], past_key_values=self.cache, use_cache=True).logits
        new = logits.float().log_softmax(dim=-1).gather(2, ids[:, kept + 1 :, None])[..., 0]
        self.rows, self.log_probs = rows, torch.cat([known, new], dim=1)
        given = len(request.context) - 1
        return [
            sum(p[given : len(r) - 1]) for p, r in zip(self.log_probs.tolist(), rows, strict=True)
        ]


def rounds(traces: list[Trace], streams: int) -> list[list[tuple[int, ScoreRequest]]]:
    """The requests that are waiting at each turn, when `streams` clips are decoded at a time."""
    lanes = [
        [
            (index, request)
            for index in range(lane, len(traces), streams)
            for request in traces[index]
        ]
        for lane in range(streams)
    ]
    return [
        [lane[turn] for lane in lanes if turn < len(lane)] for turn in range(max(map(len, lanes)))
    ]


def timed(run: Callable[[], dict[int, list[float]]]) -> tuple[float, list[float]]:
    """The second of two runs, so that kernels and graphs are warm."""
    run()
    started = time.perf_counter()
    scores = run()
    return time.perf_counter() - started, list(chain(*(scores[i] for i in sorted(scores))))


def padded(model: transformers.PreTrainedModel, traces: list[Trace]) -> dict[int, list[float]]:
    return {i: list(chain(*map(PaddedBatch(model), trace))) for i, trace in enumerate(traces)}


def tree(
    runtime: TorchRuntime, turns: list[list[tuple[int, ScoreRequest]]]
) -> dict[int, list[float]]:
    scorer, scores = Scorer(runtime), {}
    for turn in turns:
        for (index, _), answer in zip(turn, scorer([request for _, request in turn]), strict=True):
            scores.setdefault(index, []).extend(answer.log_probs)
    return scores


@app.command()
def replay(shape: str = "openllama-3b", clips: int = 32) -> None:
    recorded = {
        fusion: [
            [
                ScoreRequest(context, [shared + row for row in rows])
                for context, shared, rows in calls
            ]
            for calls in traces[:clips]
        ]
        for fusion, traces in json.loads(REQUESTS.read_text()).items()
    }
    model = random_llm(shape)
    baselines = {name: timed(partial(padded, model, traces)) for name, traces in recorded.items()}
    runtime = TorchRuntime(*as_tree(model), slots=16_384)
    print("| schedule | streams | padded batch, s | tree, s | ratio | mean gap, nats |")
    for name, traces in recorded.items():
        slow, expected = baselines[name]
        for streams in (1, 32):
            fast, found = timed(partial(tree, runtime, rounds(traces, streams)))
            gap = sum(abs(a - b) for a, b in zip(found, expected, strict=True)) / len(found)
            print(
                f"| {name} | {streams} | {slow:.2f} | {fast:.3f} | {slow / fast:.1f} | {gap:.3f} |"
            )


if __name__ == "__main__":
    app()
