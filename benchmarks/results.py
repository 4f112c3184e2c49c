"""Writes docs/results.md. It takes about two hours on two fast cores, and resumes.

    python benchmarks/results.py SPEECH [--only real_speech|paper|joint]

Each part of the page has a module here that measures, and a template of the same name.
"""

from importlib import import_module
from pathlib import Path
from string import Template

import typer
from common import DOCS

PAGE = DOCS / "results.md"
PARTS = ["real_speech", "paper", "joint"]


def main(speech: Path, only: list[str] = PARTS) -> None:
    templates = [Path(__file__).with_name(f"{part}.md").read_text() for part in PARTS]
    headings = [template.partition("\n")[0] + "\n" for template in templates]
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip("\t: ")
    for part, template, heading, following in zip(
        PARTS, templates, headings, [*headings[1:], None], strict=True
    ):
        if part in only:
            text = Template(template).substitute(import_module(part).measure(speech), cpu=cpu)
            page = PAGE.read_text()
            rest = "\n" + page[page.index(following) :] if following else ""
            PAGE.write_text(page[: page.index(heading)] + text + rest)


if __name__ == "__main__":
    typer.run(main)
