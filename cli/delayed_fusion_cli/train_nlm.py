"""`delayed-fusion train-nlm`"""

from pathlib import Path
from typing import Annotated

import typer

from delayed_fusion.errors import RequestError
from delayed_fusion.text.files import read_lines
from delayed_fusion_export.recipe import DEFAULT_ASR


def train_nlm(
    text: Annotated[Path, typer.Argument(help="Text from your domain, a sentence a line.")],
    output: Annotated[Path, typer.Argument(help="The file for --nlm.")],
    asr: Annotated[str, typer.Option(help="The CTC model whose labels it predicts.")] = DEFAULT_ASR,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the text.")] = 3,
) -> None:
    """Train a small LM over a CTC model's own labels, for shallow fusion."""
    from delayed_fusion_export.nlm_training import train

    if output.exists() or not output.parent.is_dir():
        raise RequestError(f"{output} exists, or its folder does not: choose another name")
    train([line for _, line in read_lines(text)], asr, epochs, output)
    print(output)
