"""Turns a CTC model and an LLM into a model repository, for Triton and for `Recognizer`."""

import os
from pathlib import Path

from delayed_fusion.options import Options
from delayed_fusion_export.recipe import Recipe

__all__ = ["Recipe", "cached_export", "export"]


def export(
    destination: str | os.PathLike[str],
    recipe: Recipe | None = None,
    defaults: Options | None = None,
) -> Path:
    """Write a complete repository, which can be moved or copied, to a new or empty folder."""
    from delayed_fusion_export.build import build  # A client-only install has only `Recipe`.

    return build(recipe or Recipe(), defaults or Options(), Path(destination))


def cached_export(recipe: Recipe | None = None, defaults: Options | None = None) -> Path:
    """A repository in the user's cache. Only the first call for a model pays for its export."""
    from delayed_fusion_export.build import build

    return build(recipe or Recipe(), defaults or Options(), None)
