"""The kinds of model, by the tag that a manifest gives."""

from importlib.metadata import entry_points
from pkgutil import resolve_name

from delayed_fusion.errors import ModelError
from delayed_fusion.search.protocol import ModelSpec

ENTRY_POINTS = "delayed_fusion.kinds"
"""The group in which another package can name a spec of its own."""
_KINDS = {
    "ctc": "delayed_fusion.search.ctc.spec:CtcSpec",
    "joint": "delayed_fusion.search.joint.spec:JointSpec",
}


def spec_class(kind: str) -> type[ModelSpec]:
    names = (
        _KINDS if kind in _KINDS else {e.name: e.value for e in entry_points(group=ENTRY_POINTS)}
    )
    if kind not in names:
        raise ModelError(f"no installed package knows the kind of model {kind!r}")
    found: type[ModelSpec] = resolve_name(names[kind])
    return found
