"""The choice between a server and this process, which several subcommands offer."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from delayed_fusion.errors import RequestError
from delayed_fusion.options import Options
from delayed_fusion_export import Recipe, cached_export

if TYPE_CHECKING:
    from delayed_fusion import Recognizer
    from delayed_fusion_client import Client

Url = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use this server.")]
Repository = Annotated[Path | None, typer.Option(help="Use this export, in this process.")]


@contextmanager
def open_engine(
    url: str | None, repository: Path | None, recipe: Recipe, uses_llm: bool = True
) -> "Iterator[Client | Recognizer]":
    if url:
        refuse_models(recipe, "--url")
        if repository:
            raise RequestError("give --url or --repository, not both")
        from delayed_fusion_client import Client

        with Client(url) as client:
            yield client
    else:
        from delayed_fusion import Recognizer

        if repository:
            refuse_models(recipe, "--repository")
        elif not uses_llm:
            recipe = recipe.model_copy(update={"llm": None})
        yield Recognizer(repository or cached_export(recipe))


def refuse_models(given: Recipe | Options, reason: str) -> None:
    """These flags would otherwise be ignored in silence."""
    for name in sorted(given.model_fields_set):
        raise RequestError(
            f"--{name.replace('_', '-')} is fixed at export, so it cannot go with {reason}"
        )
