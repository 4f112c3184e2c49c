"""Brings the manifest of an earlier format up to date, in memory. Its graphs have not changed."""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

# The beam and margin with which exports of formats 1 and 2 were made, unless others were given.
_TUNED_WIDTHS = {("log_mel", 1025): (8, 3.0), ("waveform", 32): (32, 7.0)}
_UNTUNED_WIDTH, _JOINT_WIDTH = (16, 6.0), (8, 5.0)


def migrate(fields: Fields) -> Fields:
    """`format_version` stays as it was, because the Triton configs are still of that format."""
    for step in _STEPS[fields["format_version"] - 1 :]:
        fields = step(fields)
    return fields


def _from_1(fields: Fields) -> Fields:
    return {**fields, "attention": None, "attention_spec": None}


def _from_2(fields: Fields) -> Fields:
    """The model becomes one tagged spec, and the operator's options part from the tuned ones."""
    acoustic, attention = fields["acoustic"], fields["attention_spec"]
    model = {"kind": "ctc", "acoustic": acoustic, "has_nlm": bool(fields["nlm"])}
    width = _TUNED_WIDTHS.get((acoustic["features"]["kind"], len(acoustic["labels"])))
    if attention:
        model |= {"kind": "joint", "attention": attention}
        width = _JOINT_WIDTH
    tuned = dict(zip(("beam", "margin"), width or _UNTUNED_WIDTH, strict=True))
    # These formats stored every default, and sharing the cache was one of them.
    stored = {**fields["defaults"], "share_cache": False}
    return {
        **fields,
        "model": model,
        "sources": {key: fields[key] for key in ("asr", "llm", "nlm", "attention") if fields[key]},
        "tuned": stored | tuned,
        "defaults": {name: stored[name] for name in tuned if stored[name] != tuned[name]},
    }


def _from_3(fields: Fields) -> Fields:
    """`punctuate` was off unless given, which left the text as the model wrote it."""
    tuned = fields["tuned"]
    return {**fields, "tuned": {**tuned, "punctuate": tuned.get("punctuate") or None}}


def _from_4(fields: Fields) -> Fields:
    """On CUDA, a batch held eight windows."""
    batch_seconds = 320 if fields["device"] == "cuda" else 0
    return {**fields, "deployment": {**fields["deployment"], "batch_seconds": batch_seconds}}


_STEPS: list[Callable[[Fields], Fields]] = [_from_1, _from_2, _from_3, _from_4]
