"""The choice between a server and this process, which several subcommands offer."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import Field

from delayed_fusion.errors import RequestError
from delayed_fusion.options import Checked, Options
from delayed_fusion.session import Engine
from delayed_fusion.text.files import read_text
from delayed_fusion_export import Recipe, cached_export

if TYPE_CHECKING:
    from delayed_fusion_client import Client, Connection

SECRET_VARIABLE = "DELAYED_FUSION_SECRET"
SECRET_HELP = f"A file with the shared secret. Or set {SECRET_VARIABLE}."
Repository = Annotated[Path | None, typer.Option(help="Use this export, in this process.")]


class Remote(Checked):
    url: str | None = Field(None, description="Use the server at this HOST:PORT.")
    tls: bool = Field(False, description="Connect with TLS.")
    ca_cert: Path | None = Field(None, description="Connect with TLS, and trust this PEM file.")
    secret_file: Path | None = Field(None, description=SECRET_HELP)

    def connection(self) -> "Connection | None":
        if not self.url:
            for name in sorted(self.model_fields_set):
                raise RequestError(f"--{name.replace('_', '-')} needs a server's --url")
            return None
        from delayed_fusion_client import Connection

        return Connection(self.url, self.tls, self.ca_cert, read_secret(self.secret_file))


def read_secret(file: Path | None) -> str | None:
    """Never from a flag, which other users could see."""
    if file:
        return read_text(file).strip()
    return os.environ[SECRET_VARIABLE].strip() if SECRET_VARIABLE in os.environ else None


def open_engine(
    server: "Connection | None", repository: Path | None, recipe: Recipe, uses_llm: bool = True
) -> Engine:
    if server:
        return open_client(server, repository, recipe)
    from delayed_fusion import Recognizer

    if not (repository or uses_llm):
        recipe = recipe.model_copy(update={"llm": None})
    return Recognizer(choose_repository(repository, recipe))


def open_client(server: "Connection", repository: Path | None, recipe: Recipe) -> "Client":
    refuse_models(recipe, "--url")
    if repository:
        raise RequestError("give --url or --repository, not both")
    from delayed_fusion_client import Client

    return Client(server)


def choose_repository(repository: Path | None, recipe: Recipe) -> Path:
    if repository:
        refuse_models(recipe, "--repository")
    return repository or cached_export(recipe)


def refuse_models(given: Recipe | Options, reason: str) -> None:
    """These flags would otherwise be ignored in silence."""
    for name in sorted(given.model_fields_set):
        raise RequestError(
            f"--{name.replace('_', '-')} is fixed at export, so it cannot go with {reason}"
        )
