"""Makes command-line flags from the fields of `Options` and `Recipe`, so they are declared once."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel

from delayed_fusion.deployment import Deployment
from delayed_fusion.errors import RequestError
from delayed_fusion.options import Options
from delayed_fusion.settings import read_settings
from delayed_fusion_export import Recipe

Result = TypeVar("Result")
Command = Callable[..., Result]


def flags(
    name: str, model: type[BaseModel], panel: str, omit: tuple[str, ...] = ()
) -> Callable[[Command[Result]], Command[Result]]:
    """Replace a command's parameter `name` with a flag for each field of `model`.

    The command gets a `model` on which only the flags that were given are set.
    """
    fields = {
        key: field for key, field in model.model_fields.items() if key not in (*omit, "hotwords")
    }
    parameters = []
    for key, field in fields.items():
        word = key.replace("_", "-")
        names = f"--{word}/--no-{word}" if field.annotation is bool else f"--{word}"
        flag = typer.Option(names, help=field.description, rich_help_panel=panel)
        parameters.append(_keyword(key, field.annotation, flag))

    def decorate(command: Command[Result]) -> Command[Result]:
        def wrapper(**values: Any) -> Result:
            given = {key: value for key in fields if (value := values.pop(key)) is not None}
            return command(**values, **{name: model(**given)})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        return _disguise(wrapper, command, [*own, *parameters])

    return decorate


def option_flags(
    name: str, panel: str, omit: tuple[str, ...]
) -> Callable[[Command[Result]], Command[Result]]:
    """`flags` for `Options`, and --settings for a file of them that the flags override."""
    flag = typer.Option(help="A file of these options, as tune writes it.", rich_help_panel=panel)

    def decorate(command: Command[Result]) -> Command[Result]:
        def wrapper(settings: Path | None, **values: Any) -> Result:
            if settings:
                stored = read_settings(settings)
                for key in stored.model_fields_set.intersection(omit):
                    raise RequestError(f"{settings}: option {key!r} does not apply to this command")
                values[name] = values[name].over(stored)
            return command(**values)

        parameters = [
            *inspect.signature(command).parameters.values(),
            _keyword("settings", Path, flag),
        ]
        return flags(name, Options, panel, omit)(_disguise(wrapper, command, parameters))

    return decorate


def model_flags(command: Command[Result]) -> Command[Result]:
    """The flags of a `recipe`, but for those that matter only to a server."""
    return flags("recipe", Recipe, "Models", omit=tuple(Deployment.model_fields))(command)


def _keyword(name: str, kind: Any, flag: object) -> inspect.Parameter:
    annotation = Annotated[kind | None, flag]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _disguise(
    wrapper: Command[Result], command: Command[Result], parameters: list[inspect.Parameter]
) -> Command[Result]:
    """Typer reads a command's name, help and flags off the function."""
    functools.update_wrapper(wrapper, command)
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
