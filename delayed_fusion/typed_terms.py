"""Lists of terms as people type them."""

import re

from delayed_fusion.script import tidy

# The comma of "1,000" parts nothing.
_BETWEEN_TERMS = re.compile(r"[;\t\r\n、\uff0c]|,(?!\d{3}\b)|(?<!\d),")
_BULLETS_AND_QUOTES = re.compile(r'^(([-*•]|\d{1,4}[.)]) |["“” ])+|["“”]')


def split_terms(text: str) -> list[str]:
    """Parted by commas, semicolons, tabs or lines, and without a list's bullets or quotes."""
    terms = (tidy(_BULLETS_AND_QUOTES.sub("", tidy(part))) for part in _BETWEEN_TERMS.split(text))
    return list(filter(None, terms))


def written_and_spoken(term: str) -> tuple[str, str]:
    """The two sides of `Written = spoken form`. If there is one side, the second is empty."""
    written, _, spoken = term.rpartition("=")
    return (tidy(written), tidy(spoken)) if written else (term, "")
