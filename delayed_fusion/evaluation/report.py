"""Compares systems with the first of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from delayed_fusion.evaluation.datasets import Utterance
from delayed_fusion.evaluation.normalizers import FOR_ENGLISH, NORMALIZERS, Normalizer
from delayed_fusion.evaluation.runs import Decoded
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion.results import Stats


@dataclass(frozen=True)
class Change:
    """An utterance on which a system and the baseline make different numbers of errors."""

    audio: str
    reference: str
    baseline: str
    text: str
    errors: int


@dataclass(frozen=True)
class SystemReport:
    """`interval` is the 95% interval of `wer` less the baseline's, in points.

    Rates are in percent, and None where they do not apply.
    """

    name: str
    wer: float
    cer: float
    content_error_rate: float | None
    term_precision: float | None
    term_recall: float | None
    substitutions: int
    deletions: int
    insertions: int
    interval: tuple[float, float]
    rtf: float
    llm_rtf: float
    llm_calls: int
    llm_tokens: int
    fixed: list[Change]
    broke: list[Change]
    texts: list[str]


@dataclass(frozen=True)
class Report:
    utterances: int
    words: int
    audio_seconds: float
    normalizer: str
    systems: list[SystemReport]


def compare(
    utterances: Sequence[Utterance],
    runs: Mapping[str, Sequence[Decoded]],
    normalizer: Normalizer,
    terms: Sequence[str] = (),
) -> Report:
    references = [utterance.reference for utterance in utterances]
    first = next(iter(runs.values()))
    baseline = Errors.count(references, [row.text for row in first], normalizer)
    audio_seconds = sum(row.stats.audio_seconds for row in first)
    systems = []
    for name, rows in runs.items():
        texts = [row.text for row in rows]
        errors = Errors.count(references, texts, normalizer)
        stats = sum((row.stats for row in rows), Stats())
        differences = (errors.by_utterance - baseline.by_utterance).tolist()
        changes = [
            Change(utterance.name, utterance.reference, before.text, text, difference)
            for utterance, before, text, difference in zip(
                utterances, first, texts, differences, strict=True
            )
        ]
        changes.sort(key=lambda change: -abs(change.errors))
        _, substitutions, deletions, insertions = errors.table.sum(axis=0).tolist()
        content, found = errors.content_words(), errors.terms(terms)
        systems.append(
            SystemReport(
                name=name,
                wer=errors.wer,
                cer=Errors.count(references, texts, normalizer, "character").wer,
                content_error_rate=content.percent if normalizer in FOR_ENGLISH else None,
                term_precision=found.precision,
                term_recall=found.recall,
                substitutions=substitutions,
                deletions=deletions,
                insertions=insertions,
                interval=errors.interval(baseline, [u.audio for u in utterances]),
                rtf=sum(row.seconds for row in rows) / (audio_seconds or 1),
                llm_rtf=stats.llm_seconds / (audio_seconds or 1),
                llm_calls=stats.llm_calls,
                llm_tokens=stats.llm_tokens,
                fixed=[change for change in changes if change.errors < 0],
                broke=[change for change in changes if change.errors > 0],
                texts=texts,
            )
        )
    words = int(baseline.table[:, 0].sum())
    return Report(len(utterances), words, audio_seconds, NORMALIZERS[normalizer], systems)
