"""Text files as editors save them."""

from collections.abc import Iterator
from pathlib import Path

from delayed_fusion.errors import DatasetError


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its file and number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DatasetError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DatasetError(f"{path}:{line}: not UTF-8; save the file in that encoding") from error
    if "\0" in text:  # UTF-16 with no BOM happens to be valid UTF-8.
        raise DatasetError(f"{path}: not UTF-8; save the file in that encoding")
    for number, line_text in enumerate(text.split("\n"), 1):
        if line_text.strip():
            yield f"{path}:{number}", line_text
