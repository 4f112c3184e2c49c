"""`delayed-fusion upgrade`"""

from pathlib import Path
from typing import Annotated

import typer


def upgrade(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="An export of an earlier release.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="A new or empty folder.")],
) -> None:
    """Copy an export into today's format, for a tritonserver that you start yourself."""
    from delayed_fusion_export.upgrade import upgrade as write_upgraded

    write_upgraded(old, new)
    print(new)
