"""Granite beside Parakeet and beside its own stock model, through the server, for docs/accuracy.md.

    python benchmarks/default_model.py english|languages|written|nonspeech|live SPEECH

The stock model runs in transformers, greedy and in fp32, on the windows that our server would cut.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
import typer
from common import PARAKEET, dataset, long_file, row, spoken_errors, transcribe
from peers import transformers_greedy
from rapidfuzz.distance import Levenshtein

from delayed_fusion import Options, Transcript, script
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import read_audio
from delayed_fusion.audio.chunking import chunks
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_export.recipe import DEFAULT_ASR

app = typer.Typer()


@contextmanager
def served(asr: str = DEFAULT_ASR) -> Iterator[tuple[Server, Client]]:
    with Server(cached_export(Recipe(asr=asr))) as server, Client(server.url) as client:
        yield server, client


def texts_of(client: Client, audios: Sequence[object], options: Options | None = None) -> list[str]:
    return [result.text for result in transcribe(client, audios, options or Options())[0]]


def stock_texts(clips: Sequence[Floats]) -> list[str]:
    model, decode = (
        Manifest.read(cached_export()).model,
        transformers_greedy("float32", DEFAULT_ASR),
    )

    def pieces(clip: Floats) -> Iterator[Floats]:
        windower, taken = model.windower(Options()), 0
        for chunk, last in chunks(clip, Options()):
            for window in windower.push(chunk, last).windows:
                yield clip[max(taken, window.start) : window.trusted_end]
                taken = window.trusted_end

    whole = ([clip] if len(clip) < 30 * 16000 else pieces(clip) for clip in clips)
    return [script.write(decode(piece).strip() for piece in parts) for parts in whole]


@app.command()
def english(speech: Path, texts: Path | None = None) -> None:
    """The two models take turns on each set. Granite's `texts` are kept, for `written`."""
    row("set", "words", "Parakeet", "Granite", "change", "deletions", "time / Parakeet's")
    kept = {}
    with served(PARAKEET) as (_, parakeet), served() as (server, granite):
        for name in ("test-other", "commonvoice", "accented-test", "consultations-test"):
            utterances = dataset(speech, name)
            files, references = zip(*((u.audio, u.reference) for u in utterances), strict=True)
            runs = [transcribe(client, files, Options()) for client in (parakeet, granite)]
            old, new = (spoken_errors(references, [r.text for r in run]).table for run, _ in runs)
            errors = old[:, 1:].sum(), new[:, 1:].sum()
            change, deletions = (
                f"{errors[1] / errors[0] - 1:+.0%}",
                f"{old[:, 2].sum()} to {new[:, 2].sum()}",
            )
            row(name, old[:, 0].sum(), *errors, change, deletions, runs[1][1] / runs[0][1])
            kept[name] = [result.text for result in runs[1][0]]
        processes = [psutil.Process(server.process.pid), *server.children.values()]
        row("Granite's server, MB", sum(p.memory_full_info().pss for p in processes) // 2**20)
    if texts:
        texts.write_text(json.dumps(kept))


@app.command()
def languages(speech: Path) -> None:
    """The first 20 clips of each language are for tuning. Japanese counts characters."""
    row("language", "units", "stock, fp32", "ours", "ours, live")
    with served() as (_, client):
        for folder in sorted((speech / "languages").iterdir()):
            utterances = dataset(speech, f"languages/{folder.name}")[20:]
            clips = [read_audio(u.audio) for u in utterances]
            runs = [stock_texts(clips), texts_of(client, clips)]
            unit = "character" if folder.name == "ja" else "word"
            if unit == "character":
                runs.append(texts_of(client, clips, Options(stream=True)))
            references = [u.reference for u in utterances]
            tables = [Errors.count(references, texts, "basic", unit).table for texts in runs]
            row(folder.name, tables[0][:, 0].sum(), *(table[:, 1:].sum() for table in tables))


def f1_scores(references: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Of first capitals, and of commas, full stops and question marks, on words that align."""
    counts = {"case": Counter(), "marks": Counter()}
    for pair in zip(references, texts, strict=True):
        expected, found = (script.split(text) for text in pair)
        said = ([script.bare(word) for word in words] for words in (expected, found))
        for block in Levenshtein.opcodes(*said).as_matching_blocks():
            for words in zip(expected[block.a :][: block.size], found[block.b :], strict=False):
                capitals = [word.lstrip(script.MARKS)[:1].isupper() for word in words]
                marks = [word[-1].replace("!", ".") * (word[-1] in ",.?!") for word in words]
                for name, (true, ours) in {"case": capitals, "marks": marks}.items():
                    counts[name] += {"right": bool(true) and true == ours}
                    counts[name] += {"either": bool(true) + bool(ours)}
    return [f"{200 * count['right'] / count['either']:.1f}" for count in counts.values()]


@app.command()
def written(speech: Path, texts: Path | None = None) -> None:
    """Of the consultations, every other one."""
    row("set", "case, stock", "marks, stock", "case, ours", "marks, ours")
    kept = json.loads(texts.read_text()) if texts else {}
    with served() as (_, client):
        for name, every in {"commonvoice": 1, "consultations-test": 2, "meetings-test": 1}.items():
            lines = (speech / name / "manifest.jsonl").read_text().splitlines()
            rows = map(json.loads, lines[::every])
            references = [found.get("written", found["text"]) for found in rows]
            clips = [read_audio(u.audio) for u in dataset(speech, name, every)]
            stock, ours = stock_texts(clips), kept.get(name, [])[::every] or texts_of(client, clips)
            row(name, *f1_scores(references, stock), *f1_scores(references, ours))


@app.command()
def nonspeech(speech: Path) -> None:
    files = [utterance.audio for utterance in dataset(speech, "nonspeech")]
    with served() as (_, client):
        for live in (False, True):
            texts = texts_of(client, files, Options(stream=live))
            row(
                "live" if live else "files",
                {f.name: t for f, t in zip(files, texts, strict=True) if t},
            )


@app.command()
def live(speech: Path, every: int = 3, latency: float = 3) -> None:
    """One consultation in `every`. A delay is the audio from a word's end until it is final."""
    calls = [
        (read_audio(u.audio), u.reference) for u in dataset(speech, "consultations-test", every)
    ]
    row("set", "words", "WER, file", "WER, live", "encoded", "final after, median")
    with served() as (_, client):
        for name, items in {
            "audiobook": [long_file(speech, "test")],
            "consultations": calls,
        }.items():
            clips, references = zip(*items, strict=True)
            runs = [list(client.stream(clip, Options(latency=latency))) for clip in clips]
            results = list(map(Transcript.join, runs))
            file = spoken_errors(references, texts_of(client, clips))
            errors = spoken_errors(references, [result.text for result in results])
            stats = sum((result.stats for result in results[1:]), results[0].stats)
            delays = sorted(u.stats.audio_seconds - w.end for r in runs for u in r for w in u.words)
            cost = stats.encoded_seconds / stats.audio_seconds
            row(name, file.table[:, 0].sum(), file.wer, errors.wer, cost, delays[len(delays) // 2])


if __name__ == "__main__":
    app()
