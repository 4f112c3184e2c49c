"""Makes command-line flags from the fields of `Options` and `Recipe`, so they are declared once."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel

Result = TypeVar("Result")
Command = Callable[..., Result]


def flags(
    name: str, model: type[BaseModel], panel: str, omit: tuple[str, ...] = ()
) -> Callable[[Command[Result]], Command[Result]]:
    """Replace a command's parameter `name` with a flag for each field of `model`.

    The command gets a `model` on which only the flags that were given are set.
    """
    fields = {key: field for key, field in model.model_fields.items() if key not in omit}
    parameters = []
    for key, field in fields.items():
        flag = typer.Option(
            f"--{key.replace('_', '-')}", help=field.description, rich_help_panel=panel
        )
        kind: Any = field.annotation
        parameters.append(
            inspect.Parameter(
                key,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind | None, flag],
            )
        )

    def decorate(command: Command[Result]) -> Command[Result]:
        @functools.wraps(command)
        def wrapper(**values: Any) -> Result:
            given = {key: value for key in fields if (value := values.pop(key)) is not None}
            return command(**values, **{name: model(**given)})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        wrapper.__dict__["__signature__"] = inspect.Signature([*own, *parameters])
        wrapper.__annotations__ = {p.name: p.annotation for p in [*own, *parameters]}
        return wrapper

    return decorate
