"""The figures of docs/streaming.md, through a real server.

python benchmarks/streaming.py accuracy|latency|endurance SPEECH_FOLDER
"""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import psutil
import typer
from common import dataset, row, transcribe, wer

from delayed_fusion import Options, Update
from delayed_fusion.arrays import Floats
from delayed_fusion.audio import read_audio
from delayed_fusion.wire import pack_update
from delayed_fusion_cli.sources import paced
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_export.recipe import DEFAULT_ASR

app = typer.Typer()


def long_file(speech: Path, split: str) -> tuple[Floats, str]:
    (found,) = (u for u in dataset(speech, "long") if u.audio.name.startswith(split))
    return read_audio(found.audio), found.reference


@app.command()
def accuracy(
    speech: Path, asr: str = DEFAULT_ASR, split: str = "test", every: int = 1, unfused: bool = True
) -> None:
    """Live against file mode, and clips joined by speaker against the clips one by one."""
    clips = dataset(speech, f"{split}-other")
    speakers = [list(group) for _, group in groupby(clips, lambda u: u.audio.name.split("-")[0])]
    samples, reference = long_file(speech, split)
    sets = {
        "long file": ([samples], [reference]),
        "clips": ([u.audio for u in clips], [u.reference for u in clips]),
        "clips joined": (
            [np.concatenate([read_audio(u.audio) for u in group]) for group in speakers],
            [" ".join(u.reference for u in group) for group in speakers],
        ),
    }
    runs = [("clips", 1, Options()), ("clips joined", 1, Options())]
    for name, step in (("long file", 1), ("clips", every)):
        runs += [(name, step, Options())] * ((name, step) != ("clips", 1))
        runs += [(name, step, Options(stream=True))]
        runs += [(name, step, Options(stream=True, fusion="none"))] * unfused
    with Server(cached_export(Recipe(asr=asr))) as server, Client(server.url) as client:
        row("set", "every", "options", "WER", "RTF")
        for name, step, options in runs:
            audios, references = (column[::step] for column in sets[name])
            results, seconds = transcribe(client, audios, options)
            audio_seconds = sum(result.stats.audio_seconds for result in results)
            errors = wer(references, [result.text for result in results])
            row(name, step, options.to_json(), errors, seconds / audio_seconds)


def delays(timeline: list[tuple[float, Update]]) -> list[tuple[float, float, bool]]:
    """For each word: seconds from its end until it first shows, until final, and if revised."""
    words, shown, final_at = [], [], []
    for now, update in timeline:
        words += update.words
        final_at += [now] * len(update.words)
        shown.append((now, [word.word for word in words] + update.partial.split()))
    found = []
    for index, (word, final) in enumerate(zip(words, final_at, strict=True)):
        # A word that is still being spoken does not count as shown.
        seen = [(now, text[index]) for now, text in shown if now >= word.end and len(text) > index]
        first = next(now for now, text in seen if text == word.word)
        found.append((first - word.end, final - word.end, any(t != word.word for _, t in seen)))
    return found


@app.command()
def latency(speech: Path, settings: list[float], streams: int = 3, seconds: int = 100) -> None:
    """Paced streams at once, each from its own part of the test file, for each `latency`."""
    samples, _ = long_file(speech, "test")
    parts = [part[: seconds * 16000] for part in np.array_split(samples, streams)]

    def listen(index: int, options: Options) -> list[tuple[float, Update]]:
        time.sleep(index * 0.37)
        pieces, started = np.split(parts[index], 50 * seconds), time.monotonic()
        return [(time.monotonic() - started, u) for u in client.stream(paced(pieces), options)]

    with Server(cached_export()) as server, Client(server.url) as client:
        row("latency", "shown, median", "final, median", "final, 95%", "revised %", "lag at end")
        for setting in settings:
            with ThreadPoolExecutor(streams) as pool:
                timelines = list(
                    pool.map(listen, range(streams), [Options(latency=setting)] * streams)
                )
            shown, final, revised = np.array([d for line in timelines for d in delays(line)]).T
            lag = max(line[-1][0] for line in timelines) - seconds
            row(
                setting,
                np.median(shown),
                *np.quantile(final, [0.5, 0.95]),
                100 * revised.mean(),
                lag,
            )


@app.command()
def trade(speech: Path, settings: list[float], split: str = "test") -> None:
    """WER and cost on the long file, for each `latency`."""
    samples, reference = long_file(speech, split)
    with Server(cached_export()) as server, Client(server.url) as client:
        row("latency", "WER", "RTF")
        for setting in settings:
            (result,), seconds = transcribe(
                client, [samples], Options(stream=True, latency=setting)
            )
            row(setting, wer([reference], [result.text]), seconds / result.stats.audio_seconds)


@app.command()
def endurance(speech: Path, minutes: int = 120, latency: float = 3.0, live: bool = True) -> None:
    """One stream that repeats ten minutes of speech, unpaced. A row for each repeat."""
    samples = long_file(speech, "test")[0][: 600 * 16000]
    options = Options(stream=live, latency=latency)
    with Server(cached_export()) as server, Client(server.url) as client:
        triton = psutil.Process(server.process.pid)
        updates = client.updates([samples] * (minutes // 10), options)
        row("minute", "server MB", "ms a chunk", "largest response, bytes")
        for minute in range(10, minutes + 1, 10):
            started = time.perf_counter()
            answers = islice(updates, round(600 / options.step_seconds))
            sizes = [sum(map(len, pack_update(update).values())) for update in answers]
            memory = sum(p.memory_full_info().pss for p in [triton, *triton.children()])
            row(
                minute,
                memory // 2**20,
                round(1000 * (time.perf_counter() - started) / len(sizes)),
                max(sizes),
            )


if __name__ == "__main__":
    app()
