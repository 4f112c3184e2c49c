"""The paper's comparisons of schedules, and their plot: the second part of results.py."""

import io
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import sentencepiece
from common import DOCS, PARAKEET, WAV2VEC2, dataset, table
from huggingface_hub import hf_hub_download
from matplotlib.figure import Figure

from delayed_fusion import Options
from delayed_fusion.evaluation.report import SystemReport, compare
from delayed_fusion.llm.checkpoint import save_tokenizer
from delayed_fusion.llm.tokenizer import open_tokenizer
from delayed_fusion_cli.bench import open_bench
from delayed_fusion_cli.evaluate import parse_system
from delayed_fusion_export import Recipe
from delayed_fusion_export.nlm_training import train
from delayed_fusion_export.recipe import DEFAULT_LLM
from delayed_fusion_export.store import cached, identity

FAMILIES = {"Parakeet": PARAKEET, "wav2vec2": WAV2VEC2}
SETS = ("test-other", "commonvoice")
INTERVALS = [f"interval,interval={frames}" for frames in (16, 32, 64)]
DELAYED = [*INTERVALS, "shortest", "adaptive"]
WITH_NLM = ["NLM + none", "NLM + rescore", "NLM + adaptive"]
SHALLOW_EVERY = 8
BEAMS, PLOTTED = (5, 10, 15, 20), ("none", "rescore", "shortest", "adaptive")
Reports = dict[str, SystemReport]


def measure_family(speech: Path, family: str, asr: str, axes) -> tuple[list[str], list[tuple]]:
    """One family's sections of the page, and its rows of the verdict."""
    text = speech / "in-domain.txt"
    lines = text.read_text().splitlines()
    nlm = cached("nlm", [asr, identity(str(text))], lambda to: train(lines, asr, 3, to / "nlm.npz"))
    sections, verdicts = [], []
    with open_bench(None, None, Recipe(asr=asr, nlm=str(nlm / "nlm.npz"))) as bench:

        @cache
        def decode(name: str, system: str, every: int) -> list:
            print(family, name, system, flush=True)
            options = parse_system(system.removeprefix("NLM + "))
            if system not in WITH_NLM:
                options = options.over(Options(nlm_weight=0))
            return bench.decode(system, dataset(speech, name, every), options)

        def against_first(name: str, systems: list[str], every: int = 1) -> Reports:
            runs = {system: decode(name, system, every) for system in systems}
            report = compare(dataset(speech, name, every), runs, "english")
            return {system.name: system for system in report.systems}

        for name in SETS:
            systems = ["greedy", "none", "rescore", *DELAYED, *WITH_NLM]
            found = against_first(name, systems)
            rescored = against_first(name, ["rescore", *DELAYED])
            sections.append(f"#### {family} on {name}\n\n{comparison(found, rescored)}")
            verdicts.append((family, name, *verdict(found, rescored)))
        subset = against_first(
            SETS[0], ["greedy", "shallow", "shortest", "adaptive"], SHALLOW_EVERY
        )
        title = f"#### {family} with shallow fusion, on every {SHALLOW_EVERY}th clip of {SETS[0]}"
        sections.append(f"{title}\n\n{comparison(subset, {})}")

        for fusion in PLOTTED:
            points = against_first(SETS[0], [f"{fusion},beam={beam}" for beam in BEAMS]).values()
            axes.plot([p.rtf for p in points], [p.wer for p in points], marker="o", label=fusion)
            for beam, point in zip(BEAMS, points, strict=True):
                if beam in (BEAMS[0], BEAMS[-1]):
                    axes.annotate(beam, (point.rtf, point.wer), (4, 4), textcoords="offset points")
        axes.set(title=f"{family} on {SETS[0]}", xlabel="RTF", ylabel="WER, %")
    return sections, verdicts


def comparison(found: Reports, rescored: Reports) -> str:
    def change(reports: Reports, name: str) -> str:
        if name not in list(reports)[1:]:
            return ""
        first, system = next(iter(reports.values())), reports[name]
        return "{:+.2f} ({:+.2f} to {:+.2f})".format(system.wer - first.wer, *system.interval)

    baselines = [reports for reports in (found, rescored) if reports]
    rows = [
        [
            *(name.replace(",interval=", " "), f"{s.wer:.2f}"),
            *(change(reports, name) for reports in baselines),
            *(f"{s.rtf:.4f}", f"{s.llm_rtf:.4f}", s.llm_calls, s.llm_tokens),
        ]
        for name, s in found.items()
    ]
    against = [f"Against {next(iter(reports))}" for reports in baselines]
    return table(["System", "WER", *against, "RTF", "LLM RTF", "LLM calls", "LLM tokens"], rows)


def verdict(found: Reports, rescored: Reports) -> list[str]:
    groups: list[list[str]] = [[], [], []]
    for name in DELAYED:
        low, high = rescored[name].interval
        groups[(high >= 0) + (low > 0)].append(name.replace(",interval=", " "))
    cut = 1 - found["adaptive"].wer / found["greedy"].wer
    return [f"{cut:.1%}", *(", ".join(group) or "none" for group in groups)]


def retokenization(speech: Path) -> str:
    """How often a prefix's tokens are not a prefix of its tokens with the next word."""
    tokenizers = {}
    for name in (DEFAULT_LLM, "openai-community/gpt2"):
        with TemporaryDirectory() as folder:
            save_tokenizer(name, Path(folder))
            tokenizers[f"`{name}`, byte-level BPE"] = open_tokenizer(Path(folder))
    unigram = hf_hub_download("google-t5/t5-small", "spiece.model")
    tokenizers["`google-t5/t5-small`, SentencePiece unigram"] = _pieces(Path(unigram).read_bytes())
    for label, split in (("as Llama's and Mistral's are", True), ("merging across spaces", False)):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter((speech / "in-domain.txt").read_text().lower().splitlines()),
            model_writer=(model := io.BytesIO()),
            model_type="bpe",
            vocab_size=8000,
            split_by_whitespace=split,
            minloglevel=2,
        )
        tokenizers[f"SentencePiece BPE trained here, {label}"] = _pieces(model.getvalue())
    sentences = [u.reference.lower().split() for u in dataset(speech, SETS[0])]
    pairs = [pair for s in sentences for pair in pairwise(accumulate(s, "{} {}".format))]
    rows = []
    for name, encode in tokenizers.items():
        changed = sum(encode(b)[: len(encode(a))] != encode(a) for a, b in pairs)
        rows.append([name, f"{changed} of {len(pairs)}", f"{changed / len(pairs):.1%}"])
    return table(["Tokenizer", "Prefixes that change", "Share"], rows)


def _pieces(model: bytes):
    return sentencepiece.SentencePieceProcessor(model_proto=model).encode


def measure(speech: Path) -> dict[str, str]:
    figure = Figure(figsize=(10, 4), layout="constrained")
    parts = {"retokenization": retokenization(speech)}
    sections, verdicts = [], []
    for (family, asr), axes in zip(FAMILIES.items(), figure.subplots(1, 2), strict=True):
        more, rows = measure_family(speech, family, asr, axes)
        sections, verdicts = sections + more, verdicts + rows
    axes.legend()
    figure.savefig(DOCS / "results.svg", metadata={"Date": None, "Creator": None})
    headings = ["Model", "Speech", "Errors cut", "Better than rescoring", "Within noise", "Worse"]
    return parts | {"verdict": table(headings, verdicts), "tables": "\n\n".join(sections)}
