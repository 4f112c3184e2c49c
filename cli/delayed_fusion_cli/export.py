"""`delayed-fusion export`"""

from pathlib import Path
from typing import Annotated

import typer

import delayed_fusion_export
from delayed_fusion.options import PER_STREAM, Options
from delayed_fusion_cli.flags import flags, option_flags
from delayed_fusion_export import Recipe


@option_flags("defaults", "Default decoding", omit=PER_STREAM)
@flags("recipe", Recipe, "Models and deployment")
def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    *,
    recipe: Recipe,
    defaults: Options,
) -> None:
    """Write a Triton model repository."""
    print(delayed_fusion_export.export(directory, recipe, defaults))
