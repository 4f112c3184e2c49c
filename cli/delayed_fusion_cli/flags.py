"""Makes command-line flags from the fields of `Options` and `Recipe`, so they are declared once."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from delayed_fusion.errors import RequestError
from delayed_fusion.options import TUNED, Options
from delayed_fusion.repository.deployment import Deployment
from delayed_fusion.settings import read_settings
from delayed_fusion.text.files import read_lines
from delayed_fusion_export import Recipe

type Command[Result] = Callable[..., Result]
_FILE_NAME = re.compile(r"(\.{0,2}|~)/.*|.*\.(txt|csv|tsv|lst|list)", re.IGNORECASE)


def flags[Result](
    name: str, model: type[BaseModel], panel: str, omit: tuple[str, ...] = ()
) -> Callable[[Command[Result]], Command[Result]]:
    """Replace a command's parameter `name` with a flag for each field of `model`.

    The command gets a `model` on which only the flags that were given are set.
    """
    fields = {key: field for key, field in model.model_fields.items() if key not in omit}
    parameters = []
    for key, field in fields.items():
        word = key.replace("_", "-")
        names = f"--{word}/--no-{word}" if field.annotation in (bool, bool | None) else f"--{word}"
        shown = _shown_default(key, field.default)
        flag = typer.Option(
            names, help=field.description, rich_help_panel=panel, show_default=shown
        )
        parameters.append(_keyword(key, field.annotation, flag))

    def decorate(command: Command[Result]) -> Command[Result]:
        def wrapper(**values: Any) -> Result:
            given = {key: value for key in fields if (value := values.pop(key)) is not None}
            return command(**values, **{name: model(**given)})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        return _disguise(wrapper, command, [*own, *parameters])

    return decorate


def option_flags[Result](
    name: str, panel: str, omit: tuple[str, ...]
) -> Callable[[Command[Result]], Command[Result]]:
    """`flags` for `Options`, and the flags that read options from files."""
    files = {
        "hotwords": (
            list[str],
            "Names and phrases to favour, parted by commas, or a file of them.",
        ),
        "context_file": (Path, "A file to take --context from."),
        "settings": (Path, "A file of these options, as tune writes it. Flags override it."),
    }

    def decorate(command: Command[Result]) -> Command[Result]:
        def wrapper(
            hotwords: list[str] | None,
            context_file: Path | None,
            settings: Path | None,
            **values: Any,
        ) -> Result:
            if hotwords:
                values[name] = Options(hotwords=read_terms(hotwords)).over(values[name])
            if context_file:
                if values[name].context:
                    raise RequestError("give --context or --context-file, not both")
                text = " ".join(line for _, line in read_lines(context_file))
                values[name] = Options(context=text).over(values[name])
            if settings:
                stored = read_settings(settings)
                for key in stored.model_fields_set.intersection(omit):
                    raise RequestError(f"{settings}: option {key!r} does not apply to this command")
                values[name] = values[name].over(stored)
            return command(**values)

        parameters = [
            *inspect.signature(command).parameters.values(),
            *(
                _keyword(key, kind, typer.Option(help=text, rich_help_panel=panel))
                for key, (kind, text) in files.items()
            ),
        ]
        return flags(name, Options, panel, (*omit, *files))(_disguise(wrapper, command, parameters))

    return decorate


def read_terms(arguments: list[str] | None) -> tuple[str, ...]:
    """Each argument is a file, or else terms. One that looks like a file's name must be a file."""
    lines = []
    for text in arguments or ():
        is_file = os.path.exists(text) and not Path(text).is_dir()  # noqa: PTH110 - may be too long.
        if is_file or _FILE_NAME.fullmatch(text):
            lines += [line for _, line in read_lines(Path(text))]
        else:
            lines.append(text)
    return Options(hotwords=lines).hotwords


def model_flags[Result](command: Command[Result]) -> Command[Result]:
    """The flags of a `recipe`, but for those that matter only to a server."""
    return flags("recipe", Recipe, "Models", omit=tuple(Deployment.model_fields))(command)


def _shown_default(key: str, default: object) -> str | bool:
    """Typer's own default is None, so that a flag that was left out stays unset."""
    if key in TUNED:
        return f"tuned for the model, or else {default}"
    if isinstance(default, bool):
        return "on" if default else "off"
    return default not in (None, "") and str(default)


def _keyword(name: str, kind: Any, flag: object) -> inspect.Parameter:
    annotation = Annotated[kind | None, flag]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _disguise[Result](
    wrapper: Command[Result], command: Command[Result], parameters: list[inspect.Parameter]
) -> Command[Result]:
    """Typer reads a command's name, help and flags off the function."""
    functools.update_wrapper(wrapper, command)
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
