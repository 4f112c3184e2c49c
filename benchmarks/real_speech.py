"""What the LLM, `adapt`, hotwords and context gain on real speech: the first part of results.py."""

import io
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import chain, cycle, pairwise
from pathlib import Path

import numpy as np
from common import GREEDY, PARAKEET, WAV2VEC2, dataset, spoken_errors, table, transcribe
from ngram import Ngram
from scipy.io import wavfile

from delayed_fusion import Options, Recognizer, script
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import read_audio
from delayed_fusion.english import FUNCTION_WORDS
from delayed_fusion.evaluation.datasets import Utterance
from delayed_fusion.evaluation.normalizers import normalized_words
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion.llm.tokenizer import Tokenizer
from delayed_fusion.repository.layout import LLM
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.results import text_of
from delayed_fusion.windowing.activity import quietest
from delayed_fusion_cli.bench import Bench, cached_encoders
from delayed_fusion_export import Recipe, adaptation, cached_export, nlm_training
from delayed_fusion_export.recipe import DEFAULT_ASR, DEFAULT_LLM
from delayed_fusion_export.store import cached, identity

CALLS, BOOKS = "consultations-test", "test-other"
SETS = CALLS, "accented-test", "commonvoice", BOOKS
SMALL_SETS = "meetings-test", "telephone-test"
CALLS_TEXT, BOOKS_TEXT = "consultations.txt", "in-domain.txt"
# The other families, and live decoding, take one recording in so many.
EVERY = 3
ADAPT_MINUTES = 15
# Each peer's best weights on the dev sets.
NGRAM_WEIGHTS = Options(lm_weight=0.3, word_bonus=1.8, letter_bonus=0.15)
NLM_WEIGHTS = Options(fusion="none", nlm_weight=0.3, nlm_bonus=1.8)
PROSE = (
    "We spoke for a while about {}, and then moved on.",
    "Someone asked whether {} would come up again next week.",
    "The notes say little of {}, but there is time to add more.",
)


class Study:
    """Decodes each set once with each system. A system is a model's name and some options."""

    def __init__(self, speech: Path) -> None:
        self.speech = speech
        self.benches: dict[object, Bench] = {}

    def errors(
        self, names: Sequence[str], options: Options, model: object = DEFAULT_ASR, every: int = 1
    ) -> Errors:
        references, texts = [], []
        for name in names:
            print(name, model, options.to_json()[:60], flush=True)
            utterances = dataset(self.speech, name, every)
            references += [utterance.reference for utterance in utterances]
            texts += [row.text for row in self.bench(model).decode(name, utterances, options)]
        return Errors.count(references, texts, "conversation")

    def bench(self, model: object = DEFAULT_ASR) -> Bench:
        if model not in self.benches:
            self.benches[model] = self._open(model)
        return self.benches[model]

    def lines(self, name: str) -> list[str]:
        return (self.speech / name).read_text().splitlines()

    def _open(self, model: object) -> Bench:
        """A model is a CTC model's name, "adapted", "nlm", or the texts for an n-gram."""
        recipe, score, text = Recipe(), None, identity(str(self.speech / CALLS_TEXT))
        lines = self.lines(CALLS_TEXT)
        if model == "adapted":
            sources = lines, DEFAULT_LLM, DEFAULT_ASR
            folder = cached(
                "adapted", text, lambda to: adaptation.adapt(*sources, to / "llm", ADAPT_MINUTES, 2)
            )
            recipe = Recipe(llm=str(folder / "llm"))
        elif model == "nlm":
            folder = cached(
                "nlm", text, lambda to: nlm_training.train(lines, DEFAULT_ASR, 3, to / "nlm.npz")
            )
            recipe = Recipe(nlm=str(folder / "nlm.npz"))
        elif isinstance(model, tuple):
            score = ngram_of(chain.from_iterable(map(self.lines, model)))
        else:
            recipe = Recipe(asr=model)
        repository = cached_export(recipe)
        encoders = cached_encoders(repository)
        engine = Recognizer(repository, encoders=encoders, score=score, overlap=False)
        return Bench(engine, (identity(str(repository)), repository, model))


def ngram_of(lines: Iterable[str]) -> Ngram:
    """Of the text as Granite would write it."""
    manifest = Manifest.read(repository := cached_export())
    encode = Tokenizer(repository / LLM, manifest.llm_spec).after("")
    heard = (adaptation.as_heard(line, manifest.model.vocabulary) for line in lines)
    tokens = [token for line in heard for token in encode(line)[1:]]
    return Ngram(tokens, manifest.llm_spec.vocabulary_size)


def count(errors: Errors) -> int:
    return int(errors.by_utterance.sum())


def change(errors: Errors, baseline: Errors) -> str:
    """In percent of the baseline's errors."""
    if errors is baseline:
        return ""
    points = errors.wer - baseline.wer, *errors.interval(baseline)
    return "{:+.0%} ({:+.0%} to {:+.0%})".format(*(point / baseline.wer for point in points))


def against_greedy(study: Study, asr: str, names: Sequence[str], every: int = 1) -> list[list]:
    rows = []
    for name in names:
        greedy, fused = (study.errors([name], o, asr, every) for o in (GREEDY, Options()))
        pairs = (
            "{} to {}".format(*map(figure, (greedy, fused)))
            for figure in (count, lambda e: e.table[:, 2].sum(), lambda e: e.content_words().wrong)
        )
        rows.append([name, greedy.table[:, 0].sum(), next(pairs), change(fused, greedy), *pairs])
    return rows


def families(study: Study) -> dict[str, str]:
    headings = ["Speech", "Words", "Errors", "Change", "Deletions", "Wrong content words"]
    others = [
        [family, *row]
        for family, asr in {"Parakeet": PARAKEET, "wav2vec2": WAV2VEC2}.items()
        for row in against_greedy(study, asr, SETS, EVERY)
    ]
    return {
        "default": table(headings, against_greedy(study, DEFAULT_ASR, SETS + SMALL_SETS)),
        "families": table(["Model", *headings], others),
    }


def peers(study: Study) -> dict[str, str]:
    both, default = (CALLS_TEXT, BOOKS_TEXT), study.errors(SETS, Options())
    systems = {
        "greedy": study.errors(SETS, GREEDY),
        "N-best rescoring": study.errors(SETS, Options(fusion="rescore")),
        "4-gram": study.errors(SETS, NGRAM_WEIGHTS, both),
        "the default": default,
    }
    rows = [[name, count(errors), change(default, errors)] for name, errors in systems.items()]
    return {"peers": table(["System", "Errors", "The default against it"], rows)}


def adapted(study: Study) -> dict[str, str]:
    systems = {
        "greedy": (greedy := study.errors([CALLS], GREEDY)),
        "the default LLM": study.errors([CALLS], Options()),
        "a 4-gram of the text": study.errors([CALLS], NGRAM_WEIGHTS, (CALLS_TEXT,)),
        "`train-nlm` on the text": study.errors([CALLS], NLM_WEIGHTS, "nlm"),
        "`adapt` on the text": (best := study.errors([CALLS], Options(), "adapted")),
    }
    rows = [
        [name, count(e), e.content_words().wrong, change(e, greedy), change(best, e)]
        for name, e in systems.items()
    ]
    headings = ["System", "Errors", "Wrong content words", "Against greedy", "`adapt` against it"]
    return {"adapted": table(headings, rows)}


@cache
def term_options(speech: Path, name: str) -> dict[str, Options]:
    """A rare word is a content word that the books' text lacks."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"[a-z]+(?:'[a-z]+)?", script.tidy(text).lower()))

    books, calls = ((speech / text).read_text() for text in (BOOKS_TEXT, CALLS_TEXT))
    said = words(" ".join(utterance.reference for utterance in dataset(speech, name)))
    rare = sorted(
        w
        for w in said - words(books) - FUNCTION_WORDS
        if normalized_words(w, "conversation") == [w]
    )
    unsaid = sorted(word for word in (words(books) ^ words(calls)) - said if word.isalpha())
    prose = (sentence.format(word) for word, sentence in zip(rare, cycle(PROSE), strict=False))
    document = (calls if "other" in name else books).split()[:3000]
    return {
        "none": Options(),
        "its rare words as hotwords": Options(hotwords=rare),
        "the same, mentioned in `context`": Options(context=" ".join(prose)),
        "1,000 hotwords that are never said": Options(
            hotwords=random.Random(0).sample(unsaid, 1000)
        ),
        "an irrelevant `context` of 3,000 words": Options(context=" ".join(document)),
    }


def terms(study: Study) -> dict[str, str]:
    rows = []
    for name in (BOOKS, CALLS):
        systems = term_options(study.speech, name)
        rare = systems["its rare words as hotwords"].hotwords
        plain = study.errors([name], Options())
        for label, options in systems.items():
            # The clips share the LLM's cache of a context, which only saves time.
            shared = Options(share_cache=True).over(options) if options.context else options
            errors = study.errors([name], shared)
            found, points = errors.terms(rare), (errors.wer - plain.wer, *errors.interval(plain))
            difference = "{:+.2f} ({:+.2f} to {:+.2f})".format(*points) * (label != "none")
            missed = f"{found.said - found.right} of {found.said}"
            rows.append([name, label, missed, f"{found.precision:.1f}", errors.wer, difference])
    headings = ["Speech", "Terms", "Rare words missed", "Their precision, %", "WER", "Change"]
    return {"terms": table(headings, rows)}


def live(study: Study) -> dict[str, str]:
    names, rows = (CALLS, "accented-test", "commonvoice"), []
    for mode, stream in {"file": Options(), "live": Options(stream=True)}.items():
        greedy, fused = (
            study.errors(names, o.over(stream), every=EVERY) for o in (GREEDY, Options())
        )
        rows.append(
            [mode, greedy.table[:, 0].sum(), count(greedy), count(fused), change(fused, greedy)]
        )
    return {"live": table(["Mode", "Words", "Errors, greedy", "With the LLM", "Change"], rows)}


def two_sided(study: Study, utterance: Utterance, speakers: list[dict[str, str]]) -> Floats:
    """[samples, 2]. Greedy words are aligned with the turns, and the audio is cut between them."""
    samples, engine = read_audio(utterance.audio), study.bench().engine
    heard = engine.transcribe(samples, GREEDY).words
    said = [(script.bare(w), t["speaker"] == "doctor") for t in speakers for w in t["text"].split()]
    match = SequenceMatcher(None, [script.bare(w.word) for w in heard], [w for w, _ in said], False)
    known = [
        (heard[a + n], said[b + n][1])
        for a, b, size in match.get_matching_blocks()
        for n in range(size)
    ]
    is_doctor = np.full(len(samples), known[0][1])
    for (last, before), (first, after) in pairwise(known):
        if before != after:
            start, end = (round(16000 * seconds) for seconds in (last.end, first.start))
            cut = quietest(samples[start:end]) if end - start > 8000 else (end - start) // 2
            is_doctor[start + cut :] = after
    return np.stack([samples * is_doctor, samples * ~is_doctor], axis=1)


def calls(study: Study, name: str = CALLS) -> dict[str, str]:
    """The consultations as calls, with a speaker on each channel."""
    engine, references, texts = study.bench().engine, [], defaultdict(list)
    rows = map(json.loads, study.lines(f"{name}/manifest.jsonl")[::EVERY])
    for utterance, row in zip(dataset(study.speech, name, EVERY), rows, strict=True):
        sides = two_sided(study, utterance, row["turns"])
        wavfile.write(call := io.BytesIO(), 16000, sides)
        words = engine.transcribe(call.getvalue(), Options(channels="split")).words
        for channel, speaker in enumerate(("doctor", "patient")):
            references.append(" ".join(t["text"] for t in row["turns"] if t["speaker"] == speaker))
            texts["greedy"].append(engine.transcribe(sides[:, channel], GREEDY).text)
            texts["each channel alone"].append(engine.transcribe(sides[:, channel]).text)
            texts["as a call"].append(text_of(word for word in words if word.channel == channel))
    errors = {system: spoken_errors(references, found) for system, found in texts.items()}
    rows = [[system, count(e), change(e, errors["greedy"])] for system, e in errors.items()]
    return {"calls": table(["System", "Errors", "Change"], rows)}


def times(study: Study) -> dict[str, str]:
    """With no cache of the encoder's output. Of two turns for each system, the faster counts."""
    rows = []
    with Recognizer(cached_export()) as recognizer:
        for name, every, seconds in ((CALLS, 2, 80), (BOOKS, 12, 40)):
            clips = [
                read_audio(u.audio)[: seconds * 16000] for u in dataset(study.speech, name, every)
            ]
            listed = term_options(study.speech, name)["1,000 hotwords that are never said"]
            systems = GREEDY, Options(), listed
            rounds = [[transcribe(recognizer, clips, o)[1] for o in systems] for _ in range(2)]
            greedy, fused, with_terms = map(min, *rounds)
            rows.append([name, f"{fused / greedy:.2f}", f"{with_terms / fused:.2f}"])
    return {"times": table(["Speech", "The default / greedy", "1,000 hotwords / none"], rows)}


def measure(speech: Path) -> dict[str, str]:
    study, parts = Study(speech), {}
    for part in (families, peers, adapted, terms, live, calls, times):
        parts |= part(study)
    for bench in study.benches.values():
        bench.forget_runs()
    return parts
