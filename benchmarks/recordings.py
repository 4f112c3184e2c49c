"""Recordings with two channels, on the default models. Each is made from mono speech.

python benchmarks/recordings.py calls SPEECH [--split dev]
python benchmarks/recordings.py one-voice SPEECH
python benchmarks/recordings.py memory SPEECH [--hours 10]
"""

import io
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import psutil
import typer
from common import dataset, row, transcribe
from scipy.signal import fftconvolve

from delayed_fusion import Options, Recognizer, Transcript, Update
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import read_audio
from delayed_fusion.evaluation.scoring import Errors
from delayed_fusion.results import text_of
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_export.recipe import DEFAULT_ASR

SECOND = 16000
app = typer.Typer()


def write_flac(file: object, pieces: Iterable[Floats]) -> None:
    with av.open(file, "w", "flac") as container:
        stream = container.add_stream("flac", rate=SECOND, layout="stereo")
        for piece in pieces:
            frame = av.AudioFrame.from_ndarray(np.float32(piece).reshape(1, -1), "flt", "stereo")
            frame.sample_rate = SECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def flac(samples: Floats) -> bytes:
    write_flac(file := io.BytesIO(), [samples])
    return file.getvalue()


def stereo(left: Floats, right: Floats) -> Floats:
    length = max(len(left), len(right))
    return np.stack([np.pad(side, (0, length - len(side))) for side in (left, right)], axis=1)


def delayed(samples: Floats, seconds: float) -> Floats:
    return np.pad(samples, (round(seconds * SECOND), 0))


def reverberated(samples: Floats, seconds: float) -> Floats:
    decay = np.logspace(0, -3, round(seconds * SECOND))
    response = np.random.default_rng(0).normal(size=len(decay)) * decay
    return fftconvolve(samples, response / np.linalg.norm(response))


def scores(references: list[str], texts: list[str]) -> list[object]:
    errors = Errors.count(references, texts, "english")
    return [f"{errors.wer:.2f}", *errors.table[:, 2:].sum(axis=0)]


def sides(results: list[Transcript]) -> list[str]:
    return [text_of(w for w in r.words if w.channel == side) for r in results for side in (0, 1)]


@app.command()
def calls(speech: Path, split: str = "test", asr: str = DEFAULT_ASR) -> None:
    """Two whole consultations at once, one on each channel."""
    utterances = dataset(speech, f"consultations-{split}")
    clips, references = [read_audio(u.audio) for u in utterances], [u.reference for u in utterances]
    pairs = [stereo(left, right) for left, right in zip(clips[::2], clips[1::2], strict=True)]
    echoing = [pair + 0.05 * np.roll(pair[:, ::-1], SECOND // 5, axis=0) for pair in pairs]
    row("speech", "WER", "deletions", "insertions", "seconds")
    with Recognizer(cached_export(Recipe(asr=asr))) as recognizer:
        recognizer.transcribe(clips[0][: 20 * SECOND])
        results, seconds = transcribe(recognizer, [u.audio for u in utterances], Options())
        row("each side alone", *scores(references, [r.text for r in results]), round(seconds))
        for name, made in {"paired": pairs, "paired, with echo": echoing}.items():
            results, seconds = transcribe(recognizer, list(map(flac, made)), Options())
            row(name, *scores(references, sides(results)), round(seconds))


@app.command()
def one_voice(
    speech: Path,
    name: str = "test-other",
    every: int = 10,
    live: bool = False,
    asr: str = DEFAULT_ASR,
) -> None:
    """Doubled words would show as insertions."""
    others = {
        "the same": lambda x: x,
        "10 dB down": lambda x: 0.3 * x,
        "26 dB down": lambda x: 0.05 * x,
        "20 ms late": lambda x: delayed(x, 0.02),
        "120 ms late": lambda x: delayed(x, 0.12),
        "400 ms late": lambda x: delayed(x, 0.4),
        "reverberated, 0.4 s": lambda x: reverberated(x, 0.4),
        "reverberated, 1 s": lambda x: reverberated(x, 1),
    }
    utterances, formats = dataset(speech, name, every), dataset(speech, "formats")
    clips = [read_audio(u.audio) / 2 for u in utterances]
    row("the second channel", "WER", "deletions", "insertions")
    with Recognizer(cached_export(Recipe(asr=asr))) as recognizer:
        for label, other in others.items():
            files = [flac(stereo(clip, other(clip))) for clip in clips]
            results, _ = transcribe(recognizer, files, Options(stream=live))
            row(label, *scores([u.reference for u in utterances], [r.text for r in results]))
        results, _ = transcribe(recognizer, [u.audio for u in formats], Options(stream=live))
        row("`formats`", *scores([u.reference for u in formats], [r.text for r in results]))


@app.command()
def memory(speech: Path, hours: int = 10, asr: str = DEFAULT_ASR) -> None:
    """Each side speaks for ten seconds of every two minutes."""
    left, right = (read_audio(u.audio) for u in dataset(speech, "consultations-test")[:2])
    call = stereo(left[: 360 * SECOND], right[: 360 * SECOND])
    call *= (np.arange(len(call)) // (10 * SECOND) % 12)[:, None] == [0, 1]
    reported, started = set(), time.perf_counter()

    def report(_: int, update: Update) -> None:
        if (hour := int(update.stats.audio_seconds // 3600)) not in reported:
            reported.add(hour)
            megabytes = psutil.Process().memory_info().rss // 2**20
            row(hour, megabytes, round(time.perf_counter() - started))

    with TemporaryDirectory() as folder, Recognizer(cached_export(Recipe(asr=asr))) as recognizer:
        write_flac(path := f"{folder}/call.flac", [call] * (10 * hours))
        row("hours", "resident, MB", "seconds")
        (result,) = recognizer.transcribe_many([path], on_update=report)
        row("words", len(result.words))


if __name__ == "__main__":
    app()
