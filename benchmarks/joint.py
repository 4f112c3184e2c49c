"""Joint decoding beside each model alone: the last part of results.py."""

import time
from pathlib import Path

import peers
from common import dataset, long_file, table, transcribe
from kaldialign import align
from paper import comparison

from delayed_fusion import Options, Stats
from delayed_fusion.audio import read_audio
from delayed_fusion.evaluation.report import compare
from delayed_fusion.evaluation.runs import Decoded
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion_cli.bench import open_bench
from delayed_fusion_cli.evaluate import parse_system
from delayed_fusion_export import Recipe

ATTENTION = "openai/whisper-base"
ALONE = {
    "wav2vec2 alone, greedy": "greedy",
    "Whisper alone, greedy": "none,ctc_weight=0,beam=1",
    "Whisper alone, beam search": "none,ctc_weight=0",
}
STOCK = "Whisper in transformers, greedy"
SCHEDULES = ["none", "rescore", "shallow", "interval", "shortest", "adaptive"]


def stock(utterances: list) -> list[Decoded]:
    """With digits, which the normaliser makes comparable."""
    decode, rows = peers.transformers_whisper(ATTENTION), []
    for clip in (read_audio(u.audio) for u in utterances):
        started = time.perf_counter()
        rows.append(Decoded(decode(clip), Stats(len(clip) / 16000), time.perf_counter() - started))
    return rows


def passages(engine, speech: Path) -> str:
    """A skipped or repeated passage would be a long run of deletions or insertions."""
    samples, reference = long_file(speech, "test")
    rows = []
    for name, options in {"file": Options(), "live": Options(stream=True)}.items():
        (result,), _ = transcribe(engine, [samples], options)
        pairs = align(reference.lower().split(), result.text.split(), "*")
        kinds = "".join(
            "i" if said == "*" else "d" if heard == "*" else " " for said, heard in pairs
        )
        longest = (max(map(len, kinds.replace(other, " ").split()), default=0) for other in "id")
        rows.append(
            [name, f"{Errors.count([reference], [result.text], 'english').wer:.2f}", *longest]
        )
    return table(["Mode", "WER", "Most words missed in a row", "Most words added in a row"], rows)


def measure(speech: Path) -> dict[str, str]:
    utterances = dataset(speech, "test-other")
    with open_bench(None, None, Recipe(attention=ATTENTION)) as bench:
        runs = {}
        for name, system in {**ALONE, **dict(zip(SCHEDULES, SCHEDULES, strict=True))}.items():
            print(name, flush=True)
            options = parse_system(system)
            runs[name] = bench.decode(name, utterances, options)
        parts = {"long_file": passages(bench.engine, speech)}
        runs[STOCK] = stock(utterances)

    def against_first(names: list[str]) -> dict:
        report = compare(utterances, {name: runs[name] for name in names}, "english")
        return {system.name: system for system in report.systems}

    alone, fused = against_first(["none", *ALONE, STOCK]), against_first(SCHEDULES)
    parts["alone"] = comparison(alone, {})
    parts["schedules"] = comparison(fused, against_first(SCHEDULES[1:]))
    parts["shares"] = ", ".join(
        f"`{name}` {fused[name].llm_rtf / fused['shallow'].llm_rtf:.2f}" for name in SCHEDULES[3:]
    )
    return parts
