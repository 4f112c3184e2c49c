"""What the server, its launcher and the client agree on, such as an update's three outputs."""

import json
from collections.abc import Mapping

from pydantic import TypeAdapter

from delayed_fusion.results import Update

MODEL = "transcribe"
OUTPUTS = ("TEXT", "PARTIAL", "RESULT")
SECRET_KEY = "api-key"
SECRET_HEADER = f"triton-grpc-protocol-{SECRET_KEY}"
METRIC_PREFIX = "delayed_fusion_"
# While the file that this variable names exists, new streams are refused.
DRAIN_FILE_VARIABLE = "DELAYED_FUSION_DRAIN_FILE"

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
