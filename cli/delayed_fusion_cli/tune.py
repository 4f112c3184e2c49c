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
from delayed_fusion_cli.bench import Dataset, NormalizerFlag, open_bench
from delayed_fusion_cli.engines import Repository
from delayed_fusion_cli.flags import model_flags, option_flags
from delayed_fusion_export import Recipe


@option_flags("options", "Decoding, to start from", omit=PER_STREAM)
@model_flags
def tune(
    manifest: Dataset,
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
    utterances = read_dataset(manifest)
    references = [utterance.reference for utterance in utterances]
    with open_bench(None, repository, recipe) as bench:
        assert isinstance(bench.engine, Recognizer)

        @cache
        def wer(tried: Options) -> float:
            texts = [row.text for row in bench.decode("tuning", utterances, tried)]
            found = Errors.count(references, texts, normalizer).wer
            print(f"WER {found:.2f} with {tried.to_json()}", file=sys.stderr)
            return found

        start = bench.engine.manifest.resolve(options)
        best = tuning.tune(start, wer)
        bearing = {"fusion", "beam", "margin", *tuning.axes(start), *options.model_fields_set}
        write_settings(output, Options(**best.model_dump(include=bearing)))
        print(f"WER {wer(start):.2f} -> {wer(best):.2f}. Use it with --settings {output}")
