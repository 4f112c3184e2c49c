"""`delayed-fusion adapt`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from delayed_fusion.errors import RequestError
from delayed_fusion.text.files import read_lines
from delayed_fusion_cli.console import progress_bar
from delayed_fusion_export.recipe import DEFAULT_ASR, DEFAULT_LLM


def adapt(
    text: Annotated[Path, typer.Argument(help="Text from your domain: transcripts are best.")],
    output: Annotated[Path, typer.Option(help="The folder for --llm.")],
    llm: Annotated[str, typer.Option(help="The LLM to start from.")] = DEFAULT_LLM,
    asr: Annotated[str, typer.Option(help="The CTC model that it will work with.")] = DEFAULT_ASR,
    minutes: Annotated[float, typer.Option(help="The most time to train for.")] = 15,
    epochs: Annotated[int, typer.Option(min=1, help="The most passes over the text.")] = 2,
) -> None:
    """Train the LLM on your own text, on a GPU if there is one. A run that was stopped resumes."""
    if not minutes > 0:
        raise RequestError("--minutes must be above 0")
    lines = [line for _, line in read_lines(text)]
    from delayed_fusion_export import adaptation

    with progress_bar() as bar:
        task, tenths = bar.add_task("loading", total=100), 0

        def show(progress: adaptation.Progress) -> None:
            nonlocal tenths
            state = f"{progress.tokens:,} tokens, {progress.loss:.2f} nats each"
            bar.update(task, completed=100 * progress.done, description=state)
            if bar.disable and 10 * progress.done >= tenths:  # A log gets ten lines.
                print(f"{progress.done:.0%}: {state}", file=sys.stderr)
                tenths = int(10 * progress.done) + 1

        result = adaptation.adapt(lines, llm, asr, output, minutes, epochs, show)
    before, after = result.perplexity_before, result.perplexity_after
    print(f"Trained on {result.tokens:,} tokens in {result.seconds / 60:.1f} minutes.")
    print(f"Perplexity on held-back text: {before:.1f} before, {after:.1f} after.")
    print(f"Use it with --llm {output}" if after < before else "That is no gain: give more text.")
