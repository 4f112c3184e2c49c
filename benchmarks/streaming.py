"""The figures on live streams, for docs/performance.md.

Each command starts a real server. With --local it decodes in this process instead, where runs
that make the same windows share the encoder's outputs.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, groupby, pairwise
from pathlib import Path

import numpy as np
import psutil
import typer
from common import dataset, long_file, long_utterance, row, transcribe, wer

from delayed_fusion import Options, Recognizer, Update
from delayed_fusion.audio import read_audio
from delayed_fusion.wire import pack_update
from delayed_fusion_cli.bench import open_bench
from delayed_fusion_cli.sources import open_input
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_export import Recipe, cached_export
from delayed_fusion_export.recipe import DEFAULT_ASR

app = typer.Typer()


@contextmanager
def open_engine(asr: str, local: bool) -> Iterator[Client | Recognizer]:
    if local:
        with open_bench(None, None, Recipe(asr=asr)) as bench:
            yield bench.engine
    else:
        with Server(cached_export(Recipe(asr=asr))) as server, Client(server.url) as client:
            yield client


@app.command()
def accuracy(speech: Path, asr: str = DEFAULT_ASR, every: int = 1, local: bool = False) -> None:
    """Live against file mode, and joined clips against single ones, for one speaker in `every`."""
    groups = groupby(dataset(speech, "test-other"), lambda u: u.audio.name.split("-")[0])
    speakers = [[(read_audio(u.audio), u.reference) for u in group] for _, group in groups][::every]
    joined = [(np.concatenate([a for a, _ in s]), " ".join(t for _, t in s)) for s in speakers]
    modes = [Options(), Options(stream=True), Options(stream=True, fusion="none")]
    runs = [("long file", [long_file(speech, "test")], options) for options in modes]
    runs += [("joined by speaker", joined, Options())]
    runs += [("clips", list(chain(*speakers)), options) for options in modes]
    with open_engine(asr, local) as engine:
        row("set", "words", "options", "WER")
        for name, items, options in runs:
            audios, references = zip(*items, strict=True)
            texts = [result.text for result in transcribe(engine, audios, options)[0]]
            row(name, len(" ".join(references).split()), options.to_json(), wer(references, texts))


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
def latency(
    speech: Path,
    settings: list[float],
    streams: int = 3,
    seconds: int = 100,
    asr: str = DEFAULT_ASR,
) -> None:
    """Paced streams at once, each from its own part of the test file, for each `latency`."""
    paced = open_input(str(long_utterance(speech, "test").audio), threading.Event(), realtime=True)

    def listen(index: int, options: Options) -> list[tuple[float, Update]]:
        time.sleep(index * 0.37)
        part, started = replace(paced, offset=index * seconds, duration=seconds), time.monotonic()
        return [(time.monotonic() - started, u) for u in client.stream(part, options)]

    with open_engine(asr, local=False) as client:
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
    with open_engine(DEFAULT_ASR, local=False) as client:
        row("latency", "WER", "RTF")
        for setting in settings:
            (result,), seconds = transcribe(
                client, [samples], Options(stream=True, latency=setting)
            )
            row(setting, wer([reference], [result.text]), seconds / result.stats.audio_seconds)


@app.command()
def turns(
    speech: Path,
    settings: list[float],
    split: str = "test",
    asr: str = DEFAULT_ASR,
    minutes: int = 3,
) -> None:
    """When turns end, for each `turn_silence`, in the first minutes of each consultation.

    A pause counts if the words around it are 0.5 s further apart than the setting.
    """
    calls = [
        read_audio(u.audio)[: minutes * 60 * 16000]
        for u in dataset(speech, f"consultations-{split}")
    ]
    with open_engine(asr, local=True) as engine:
        row(
            "turn_silence",
            "turns",
            "late by, median",
            "75%",
            "90%",
            "pauses found %",
            "punctuated %",
        )
        for setting in settings:
            late, pauses, found, stops = [], 0, 0, 0
            for samples in calls:
                words, ends = [], set()
                for update in engine.stream(samples, Options(turn_silence=setting, punctuate=True)):
                    words += update.words
                    if update.end_of_turn and update.stats.audio_seconds < len(samples) / 16000:
                        late.append(update.stats.audio_seconds - words[-1].end - setting)
                        stops += words[-1].word.endswith((".", "?"))
                        ends.add(words[-1])
                before = [a for a, b in pairwise(words) if b.start - a.end >= setting + 0.5]
                pauses, found = pauses + len(before), found + len(ends.intersection(before))
            shares = 100 * found / pauses, 100 * stops / len(late)
            row(setting, len(late), *np.quantile(late, [0.5, 0.75, 0.9]), *shares)


@app.command()
def endurance(speech: Path, minutes: int = 120, live: bool = True, local: bool = False) -> None:
    """One stream that repeats ten minutes of speech, unpaced. A row for each repeat."""
    samples, options = long_file(speech, "test")[0][: 600 * 16000], Options(stream=live)
    with open_engine(DEFAULT_ASR, local) as engine:
        updates = engine.updates([samples] * (minutes // 10), options)
        row("minute", "MB", "ms a chunk", "of which LLM", "largest response, bytes")
        llm_before = 0.0
        for minute in range(10, minutes + 1, 10):
            started = time.perf_counter()
            answers = []
            for update in updates:
                answers.append(update)
                if update.stats.audio_seconds >= 60 * minute:
                    break
            seconds, llm = time.perf_counter() - started, answers[-1].stats.llm_seconds
            processes = [psutil.Process()] if local else psutil.Process().children(recursive=True)
            row(
                minute,
                sum(process.memory_full_info().pss for process in processes) // 2**20,
                1000 * seconds / len(answers),
                1000 * (llm - llm_before) / len(answers),
                max(sum(map(len, pack_update(update).values())) for update in answers),
            )
            llm_before = llm


if __name__ == "__main__":
    app()
