"""The language that a client names, and the one that a transcript is in."""

import re
from collections.abc import Sequence
from typing import Any

import py3langid
import pycountry

from delayed_fusion_gateway.errors import unsupported

_JUDGED_CHARACTERS = 5000


def checked_code(given: str, known: Sequence[str], param: str) -> str:
    """The ISO 639-1 code of "en", "en-US" or "English". With none `known`, any language passes."""
    if not (found := _find(re.split("[-_]", given)[0])):
        raise unsupported(param, f"{given!r} is not an ISO 639 code")
    code: str = getattr(found, "alpha_2", found.alpha_3)
    if known and code not in known:
        raise unsupported(param, f"the model lacks {given!r}, and has only {', '.join(known)}")
    return code


def language_of(text: str, candidates: Sequence[str]) -> str:
    """Its name in lower case, as Whisper gives it. With no `candidates`, it may be any."""
    if len(candidates) == 1:
        code = candidates[0]
    else:
        ranked = py3langid.rank(text[:_JUDGED_CHARACTERS]) if text else []
        code = next((code for code, _ in ranked if code in candidates or not candidates), "und")
    found = _find(code)
    return str(found.name).lower() if found else code


def _find(name: str) -> Any:
    languages = pycountry.languages
    return languages.get(alpha_2=name) or languages.get(alpha_3=name) or languages.get(name=name)
