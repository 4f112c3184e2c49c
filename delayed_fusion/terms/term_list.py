"""A request's terms, under each form in which they may be heard."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, filterfalse, islice
from math import log
from typing import Any, NamedTuple, cast

from delayed_fusion import script
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.english import FUNCTION_WORDS
from delayed_fusion.errors import RequestError
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.options import MAX_TERMS, Options
from delayed_fusion.terms.spoken_forms import inflections, is_acronym, spoken_forms
from delayed_fusion.typed_terms import written_and_spoken

# A term earns its weight for each letter, so that a short one, which is easily misheard, earns
# little. No weight lifts it past this, and so none can make a word of what was clearly not said.
MAX_BONUS_NATS = 8.0
# In a longer list, each term is less likely in proportion.
SHORT_LIST_TERMS = 200
# A word that is only mentioned is less likely to be said than one that is listed.
MENTIONED_SHARE = 0.75
# An ordinary word is seldom missed, and often like another.
ORDINARY_SHARE = 0.7
# The LLM does not know that a rare term is expected, and charges for each of its tokens. So a term
# gets back this much, times the LLM's weight, for each token but the first, up to a limit.
TOKEN_NATS, MAX_REFUND_NATS = 3.8, 7.0
# The hotwords' spoken forms share this much room, so a long list loses its least usual ones.
_FORM_CHARACTERS = 400_000
_WORD = re.compile(r"[^\W\d_]{2,}(?:['-][^\W\d_]{2,})*")
_SHORTEST_MENTIONED, _LONGEST_MENTIONED, _MOST_NAMED = 4, 40, 50


class Term(NamedTuple):
    """`bonus` is in nats. One that is `listed` is a hotword, and is always `written` so."""

    written: str
    bonus: float
    listed: bool = True
    is_inflected: bool = False


@dataclass(frozen=True, eq=False)
class TermList:
    """The keys of `forms` are folded, as by `script.fold`."""

    forms: dict[str, Term] = field(default_factory=dict)
    tokenizer: Tokenizer | None = None
    _compiled: dict[object, Any] = field(default_factory=dict)

    def compiled[T](self, compiler: Callable[["TermList"], T]) -> T:
        """What a stage makes of this list. It is made once, and lives as long as the list."""
        if compiler not in self._compiled:
            self._compiled[compiler] = compiler(self)
        return cast("T", self._compiled[compiler])

    def is_ordinary(self, word: str) -> bool:
        """Whether a folded word is a common one: an LLM's tokenizer keeps those whole."""
        stem = word.partition("'")[0]
        return stem in FUNCTION_WORDS or bool(self.tokenizer and self.tokenizer.count(stem) == 1)


NO_TERMS = TermList()


class _Weights(NamedTuple):
    letter: float
    llm: float

    def bonus(self, terms: TermList, written: str, form: str, size: int, share: float = 1) -> float:
        """The nats that a term earns, in a list of this `size`."""
        bonus = min(self.letter * len(form), MAX_BONUS_NATS)
        bonus = share * max(bonus - log(max(1, size / SHORT_LIST_TERMS)), bonus / 4)
        if terms.is_ordinary(form):
            return ORDINARY_SHARE * bonus
        tokens = terms.tokenizer.count(written) - 1 if terms.tokenizer else 0
        return bonus + min(self.llm * TOKEN_NATS * tokens, MAX_REFUND_NATS)


def terms_of(
    options: Options, vocabulary: Vocabulary, tokenizer: Tokenizer | None, public: bool = False
) -> TermList:
    """Its hotwords, and with the LLM on, the rare words of its context.

    A context is remembered only if it is `public`: else timing would confirm a guess at it.
    """
    context = options.context if options.fuses and tokenizer else ""
    if not options.hotwords and not context:
        return NO_TERMS
    build = _remembered if public or options.share_cache or not context else _build
    weights = _Weights(options.hotword_weight, options.lm_weight * options.fuses)
    return build(options.hotwords, context, weights, vocabulary, tokenizer)


def _build(
    hotwords: tuple[str, ...],
    context: str,
    weights: _Weights,
    vocabulary: Vocabulary,
    tokenizer: Tokenizer | None,
) -> TermList:
    terms = TermList({}, tokenizer)
    for written, forms in _listed(hotwords, vocabulary):
        term = Term(written, weights.bonus(terms, written, forms[0], len(hotwords)))
        for form in forms:
            if not _is_homonym(terms, written, form):
                terms.forms.setdefault(form, term)

    mentioned = dict(_mentioned(context, vocabulary))
    rare = [*islice(filterfalse(terms.is_ordinary, mentioned), MAX_TERMS)]
    for form in rare:
        bonus = weights.bonus(terms, mentioned[form], form, len(rare), MENTIONED_SHARE)
        terms.forms.setdefault(form, Term(mentioned[form], bonus, listed=False))

    for form, term in list(terms.forms.items()):
        for inflected, ending in inflections(form).items():
            is_other_word = ending.isalpha() and terms.is_ordinary(inflected)  # Apple, apples.
            if term.written.islower() or not is_other_word:
                derived = term._replace(written=term.written + ending, is_inflected=True)
                terms.forms.setdefault(inflected, derived)
    return terms


_remembered = lru_cache(16)(_build)


def _listed(hotwords: tuple[str, ...], vocabulary: Vocabulary) -> list[tuple[str, list[str]]]:
    """Each hotword as it is written, with its spoken forms."""
    listed, unusable, share = [], [], _FORM_CHARACTERS / max(1, len(hotwords))
    for hotword in hotwords:
        written, spoken = written_and_spoken(hotword)
        heard = [form for text in (spoken, written) for form in spoken_forms(text, vocabulary)]
        if heard := list(filter(None, heard)):
            fitting = sum(total <= share for total in accumulate(map(len, heard)))
            listed.append((written, heard[: fitting or 1]))
        else:
            unusable.append(repr(hotword))
    if unusable:
        more = f" and {rest} more" if (rest := len(unusable[_MOST_NAMED:])) else ""
        raise RequestError(
            f"these hotwords cannot be spelled by this model: {', '.join(unusable[:_MOST_NAMED])}"
            f"{more}. Give each as 'Written = spoken form'"
        )
    return listed


def _mentioned(context: str, vocabulary: Vocabulary) -> Iterator[tuple[str, str]]:
    """Each word's spoken form, and how it is written. A form in lower case comes last."""
    for word in sorted(dict.fromkeys(_WORD.findall(context)), key=str.islower):
        if _SHORTEST_MENTIONED <= len(word) <= _LONGEST_MENTIONED and not script.is_unspaced(word):
            form = vocabulary.spoken(word)
            if not vocabulary.lacks(form):
                yield form, word


def _is_homonym(terms: TermList, written: str, form: str) -> bool:
    """As "who" is of WHO, and "will" of Will. Spelled out, "w h o" is not."""
    if form == written or form != script.fold(written):
        return False
    return terms.is_ordinary(form) if is_acronym(written) else form in FUNCTION_WORDS
