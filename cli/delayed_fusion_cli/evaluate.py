"""`delayed-fusion evaluate`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from delayed_fusion.errors import RequestError
from delayed_fusion.evaluation.datasets import read_dataset
from delayed_fusion.evaluation.report import Report, compare
from delayed_fusion.options import Fusion, Options
from delayed_fusion.typed_terms import written_and_spoken
from delayed_fusion_cli.bench import MANIFEST_HELP, NormalizerFlag, open_bench
from delayed_fusion_cli.console import print_table, printable
from delayed_fusion_cli.engines import Remote, Repository
from delayed_fusion_cli.flags import flags, model_flags, option_flags, read_terms
from delayed_fusion_export import Recipe

_SYSTEM_HELP = (
    "'greedy', 'default' or a schedule, then any options: 'interval,interval=16,beam=5'."
    " Repeat it. The first is the baseline. Without it: greedy, then default."
)
_RATES = {
    "WER": "wer",
    "CER": "cer",
    "content": "content_error_rate",
    "term precision": "term_precision",
    "term recall": "term_recall",
}


@option_flags("options", "Decoding, for every system", omit=("sample_rate",))
@model_flags
@flags("remote", Remote, "Server")
def evaluate(
    manifest: Annotated[Path, typer.Argument(help=MANIFEST_HELP)],
    system: Annotated[list[str] | None, typer.Option(help=_SYSTEM_HELP)] = None,
    repository: Repository = None,
    normalizer: NormalizerFlag = "english",
    terms: Annotated[
        list[str] | None, typer.Option(help="Terms to count, as for --hotwords. Otherwise those.")
    ] = None,
    format_: Annotated[Literal["text", "json"], typer.Option("--format")] = "text",
    examples: Annotated[int, typer.Option(min=0, help="Fixed and broken utterances to show.")] = 3,
    *,
    remote: Remote,
    recipe: Recipe,
    options: Options,
) -> None:
    """Compare systems on speech with references. A run that was stopped resumes."""
    # Whatever the operator's default, no system may gain from the one before.
    options = options.over(Options(share_cache=False))
    systems = {name: parse_system(name).over(options) for name in system or ["greedy", "default"]}
    utterances = read_dataset(manifest)
    counted = [written_and_spoken(term)[0] for term in read_terms(terms) or options.hotwords]
    with open_bench(remote.connection(), repository, recipe) as bench:
        runs = {name: bench.decode(name, utterances, chosen) for name, chosen in systems.items()}
        report = compare(utterances, runs, normalizer, counted)
    if format_ == "json":
        print(json.dumps(asdict(report)))
    else:
        _show(report, examples)


def parse_system(text: str) -> Options:
    name, *settings = (part.strip() for part in text.split(","))
    named = {
        "greedy": Options(fusion="none", beam=1, nlm_weight=0, ctc_weight=1),
        "default": Options(),
        **{fusion: Options(fusion=fusion) for fusion in get_args(Fusion)},
    }
    if name not in named:
        raise RequestError(f"unknown system {name!r}; known: {', '.join(named)}")
    pairs = (setting.partition("=") for setting in settings)
    return Options(**{key.replace("-", "_"): value for key, _, value in pairs}).over(named[name])


def _show(report: Report, examples: int) -> None:
    print(
        f"{report.utterances} utterances, {report.words} words,"
        f" {report.audio_seconds / 60:.1f} min. Normalised by: {report.normalizer}."
    )
    baseline, rows = report.systems[0], []
    shown = {
        heading: field
        for heading, field in _RATES.items()
        if any(getattr(system, field) is not None for system in report.systems)
    }
    for s in report.systems:
        change = "{:+.2f} ({:+.2f} to {:+.2f})".format(s.wer - baseline.wer, *s.interval)
        rates = (getattr(s, field) for field in shown.values())
        errors = ["" if rate is None else f"{rate:.2f}" for rate in rates]
        errors.append(f"{s.substitutions}/{s.deletions}/{s.insertions}")
        against = ("", "") if s is baseline else (change, f"{len(s.fixed)}/{len(s.broke)}")
        rows.append([s.name, *errors, *against, f"{s.rtf:.4f}", s.llm_calls, s.llm_tokens])
    accuracy = [*shown, "sub/del/ins", "change (95%)", "fixed/broke"]
    print_table(["system", *accuracy, "RTF", "LLM calls", "tokens"], rows)
    for s in report.systems[1:]:
        for verb, changes in (("fixed", s.fixed), ("broke", s.broke)):
            for found in changes[:examples]:
                print(f"\n{s.name} {verb} {printable(found.audio)} ({found.errors:+d})")
                print(f"  reference: {printable(found.reference)}")
                print(f"  before:    {found.baseline}\n  after:     {found.text}")
