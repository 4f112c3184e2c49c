"""`delayed-fusion tune`"""

import sys
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from delayed_fusion.errors import RequestError
from delayed_fusion.evaluation import tuning
from delayed_fusion.evaluation.datasets import read_dataset
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion.options import PER_STREAM, Options
from delayed_fusion.settings import write_settings
from delayed_fusion_cli.bench import MANIFEST_HELP, NormalizerFlag, open_bench
from delayed_fusion_cli.engines import Repository
from delayed_fusion_cli.flags import model_flags, option_flags
from delayed_fusion_export import Recipe


@option_flags("options", "Decoding, to start from", omit=PER_STREAM)
@model_flags
def tune(
    manifests: Annotated[list[Path], typer.Argument(help=MANIFEST_HELP)],
    output: Annotated[Path, typer.Option(help="The file for --settings.")] = Path("settings.json"),
    repository: Repository = None,
    normalizer: NormalizerFlag = "english",
    *,
    recipe: Recipe,
    options: Options,
) -> None:
    """Find the fusion weights on development speech. A run that was stopped resumes."""
    from delayed_fusion import Recognizer

    if output.exists() or not output.parent.is_dir():
        raise RequestError(f"{output} exists, or its folder does not: choose another --output")
    datasets = list(map(read_dataset, manifests))
    with open_bench(None, repository, recipe) as bench:
        assert isinstance(bench.engine, Recognizer)

        @cache
        def wers(tried: Options) -> list[float]:
            found = []
            for utterances in datasets:
                texts = [row.text for row in bench.decode("tuning", utterances, tried)]
                found.append(Errors.count([u.reference for u in utterances], texts, normalizer).wer)
            print(f"WER {_listed(found)} with {tried.to_json()}", file=sys.stderr)
            return found

        start = bench.engine.manifest.resolve(options)
        best = tuning.tune(start, wers)
        bearing = {"fusion", "beam", "margin", *tuning.axes(start), *options.model_fields_set}
        write_settings(output, Options(**best.model_dump(include=bearing)))
        before, after = _listed(wers(start)), _listed(wers(best))
        print(f"WER {before} -> {after}. Use it with --settings {output}")


def _listed(wers: list[float]) -> str:
    return ", ".join(f"{wer:.2f}" for wer in wers)
