"""An update as the three string outputs of the `transcribe` ensemble."""

import json
from collections.abc import Mapping

from pydantic import TypeAdapter

from delayed_fusion.results import Update

MODEL = "transcribe"
OUTPUTS = ("TEXT", "PARTIAL", "RESULT")

_UPDATE = TypeAdapter(Update)


def pack_update(update: Update) -> dict[str, str]:
    result = _UPDATE.dump_json(update, exclude={"text", "partial"}).decode()
    return {"TEXT": update.text, "PARTIAL": update.partial, "RESULT": result}


def unpack_update(outputs: Mapping[str, str]) -> Update:
    """Fields that a newer server adds are ignored."""
    fields = {
        **json.loads(outputs["RESULT"]),
        "text": outputs["TEXT"],
        "partial": outputs["PARTIAL"],
    }
    return _UPDATE.validate_python(fields)
