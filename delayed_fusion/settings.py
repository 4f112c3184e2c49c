"""A file of decoding options, as `tune` writes it."""

import json
from pathlib import Path

from delayed_fusion.errors import RequestError, first_line
from delayed_fusion.options import PER_STREAM, Options

FORMAT_VERSION = 1


def write_settings(path: Path, options: Options) -> None:
    chosen = options.model_dump(exclude_unset=True, exclude=set(PER_STREAM))
    fields = {"format_version": FORMAT_VERSION, **chosen}
    path.write_text(json.dumps(fields, indent=1) + "\n", encoding="utf-8")


def read_settings(path: Path) -> Options:
    try:
        fields = dict(json.loads(path.read_bytes()))
        if fields.pop("format_version", 1) > FORMAT_VERSION:
            raise ValueError("it is from a later release: upgrade delayed-fusion")
        return Options(**fields)
    except (OSError, RequestError, TypeError, ValueError) as error:
        raise RequestError(f"cannot read the settings in {path}: {first_line(error)}") from error
