"""The figures of docs/transcripts.md. `--split dev` is for tuning."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import kaldialign
import numpy as np
import typer
from common import PARAKEET, WAV2VEC2, dataset, long_file, row, transcribe
from scipy.stats import mannwhitneyu

from delayed_fusion import Options, Recognizer, Word
from delayed_fusion.fusion.driver import drive
from delayed_fusion.fusion.task import Task
from delayed_fusion.terms.term_list import NO_TERMS
from delayed_fusion.text.punctuation import Punctuator
from delayed_fusion.text.writer import Writer
from delayed_fusion_cli.bench import open_bench
from delayed_fusion_export import Recipe, cached_export

app = typer.Typer()
Pairs = list[tuple[str, Word | None]]


def aligned(reference: str, words: tuple[Word, ...]) -> Pairs:
    """Each reference word with the word that was heard there. An insertion has an empty one."""
    heard = iter(words)
    pairs = kaldialign.align(reference.lower().split(), [w.word.lower() for w in words], "")
    return [(expected, next(heard) if found else None) for expected, found in pairs]


@app.command()
def times(speech: Path, split: str = "test") -> None:
    """Parakeet's word times less wav2vec2's, in ms, for the words that both heard alike."""
    heard = []
    for asr in (PARAKEET, WAV2VEC2):
        with open_bench(None, None, Recipe(asr=asr)) as bench:
            heard.append(
                bench.engine.transcribe(long_file(speech, split)[0], Options(fusion="none")).words
            )
    first = iter(heard[0])
    pairs = [
        (next(first) if a else None, b)
        for a, b in aligned(" ".join(w.word for w in heard[0]), heard[1])
    ]
    gaps = 1000 * np.array(
        [(a.start - b.start, a.end - b.end) for a, b in pairs if a and b and a.word == b.word]
    )
    row("words", "start, median size", "end, median size", "start, median", "end, median")
    for name, part in zip(
        ("all", "first fifth", "last fifth"), (gaps, *np.array_split(gaps, 5)[::4]), strict=True
    ):
        row(name, *np.median(np.abs(part), axis=0), *np.median(part, axis=0))


@app.command()
def confidence(speech: Path, split: str = "test") -> None:
    utterances = dataset(speech, f"{split}-other")
    row("model", "AUC", "right below 0.5", "right from 0.9")
    for asr in (PARAKEET, WAV2VEC2):
        with open_bench(None, None, Recipe(asr=asr)) as bench:
            results, _ = transcribe(bench.engine, [u.audio for u in utterances], Options())
        pairs = [
            p
            for u, r in zip(utterances, results, strict=True)
            for p in aligned(u.reference, r.words)
        ]
        scores, right = map(
            np.array, zip(*((w.confidence, w.word == r) for r, w in pairs if w), strict=True)
        )
        auc = mannwhitneyu(scores[right], scores[~right]).statistic / right.sum() / (~right).sum()
        row(asr, auc, right[scores < 0.5].mean(), right[scores >= 0.9].mean())


def written_words(text: str) -> list[tuple[str, bool, str]]:
    """Each word, whether it has a capital, and the mark after it. ; and : count as , and ! as ."""
    marks = str.maketrans(";:!\N{RIGHT SINGLE QUOTATION MARK}", ",,.'")
    found = re.findall(r"([^\W_]+(?:'\w+)*)(\W*)", text.translate(marks))
    return [
        (w.lower(), w[0].isupper(), next((m for m in "?.," if m in gap), "")) for w, gap in found
    ]


def f1(references: list[str], texts: list[str]) -> list[float]:
    """For capitals and for marks, over the words that were heard right."""
    counts = [Counter(), Counter()]
    for reference, text in zip(references, texts, strict=True):
        sides = written_words(reference), written_words(text)
        expected, found = map(iter, sides)
        for a, b in kaldialign.align(*([word for word, *_ in side] for side in sides), ""):
            ours, theirs = b and next(found), a and next(expected)
            for count, x, y in zip(counts, ours[1:], theirs[1:], strict=False) if a == b else ():
                count.update(hits=bool(x) and x == y, all=bool(x) + bool(y))
    return [2 * count["hits"] / count["all"] for count in counts]


def punctuate_text(recognizer: Recognizer, texts: list[str]) -> tuple[list[str], float]:
    """With no audio, and so no pauses. Also returns the LLM's milliseconds a word."""
    vocabulary, llm = recognizer.manifest.model.vocabulary, recognizer.llm
    punctuator = partial(Punctuator.if_needed, vocabulary, Options(punctuate=True), llm.tokenizer)
    writers = [Writer(NO_TERMS, Options(), punctuator()) for _ in texts]

    def write(writer: Writer, text: str) -> Task[list[Word]]:
        words = yield from writer.push([Word(word, 0, 0, 1) for word in text.split()])
        return words + (yield from writer.flush())

    tasks = list(map(write, writers, texts))
    written = [
        words for at in range(0, len(tasks), 16) for words in drive(tasks[at : at + 16], llm.score)
    ]
    cost = 1000 * sum(writer.stats.llm_seconds for writer in writers) / sum(map(len, written))
    return [" ".join(word.word for word in words) for words in written], cost


def text_runs(speech: Path, split: str, count: int) -> list[str]:
    """Runs of five lines: from the first half of in-domain.txt for dev, and else the second."""
    lines = (speech / "in-domain.txt").read_text().splitlines()
    half = lines[: len(lines) // 2] if split == "dev" else lines[len(lines) // 2 :]
    return [" ".join(half[at : at + 5]) for at in range(0, len(half) - 5, len(half) // count)][
        :count
    ]


@app.command()
def punctuation(speech: Path, split: str = "test", runs: int = 48) -> None:
    def report(name: str, references: list[str], bare: list[str], texts: list[str]) -> None:
        baseline = [f"{text[:1].upper()}{text[1:]}." for text in bare]
        row(name, len(" ".join(bare).split()), *f1(references, baseline), *f1(references, texts))

    recognizer, references = (
        Recognizer(cached_export(Recipe(asr=PARAKEET))),
        text_runs(speech, split, runs),
    )
    bare = [" ".join(word for word, *_ in written_words(text)) for text in references]
    texts, cost = punctuate_text(recognizer, bare)
    row("text", "words", "baseline: capitals", "marks", "ours: capitals", "marks")
    report("in-domain.txt", references, bare, texts)
    print(f"{cost:.1f} ms of the LLM a word")
    if split == "test":
        clips = dataset(speech, "commonvoice")
        (plain, before), (written, after) = (
            transcribe(recognizer, [u.audio for u in clips], Options(punctuate=on))
            for on in (False, True)
        )
        report(
            "commonvoice",
            [u.reference for u in clips],
            *([r.text for r in run] for run in (plain, written)),
        )
        print(f"Punctuation makes the time {after / before:.2f} times as long")


if __name__ == "__main__":
    app()
