"""What the gateway costs.

python benchmarks/api.py throughput SPEECH   # the default models, by gRPC and by upload
python benchmarks/api.py live                # paced streams, on echo.py's server
python benchmarks/api.py memory              # a long upload and a long session, on the same
"""

import asyncio
import base64
import json
import subprocess
import sys
import time
import wave
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import typer
import uvloop
from common import dataset, row, transcribe
from echo import echo_server
from openai import OpenAI
from scipy.signal import resample_poly
from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from delayed_fusion import Options
from delayed_fusion.audio import read_audio
from delayed_fusion.options import IN_FLIGHT
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import AsyncClient, Client
from delayed_fusion_export import cached_export

RATE = 24_000
CLIP = read_audio(Path(__file__).parents[1] / "samples/austen-0870.flac")[: 7 * 16_000]
PCM = (resample_poly(CLIP, 3, 2) * 32767).astype("<i2").tobytes()
app = typer.Typer()


@contextmanager
def gateway(url: str) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "delayed_fusion_cli", "gateway", "--url", url, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], psutil.Process(process.pid)
        finally:
            process.kill()


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def upload(url: str, file: Path) -> str:
    with OpenAI(base_url=f"{url}/v1", api_key="none") as client, file.open("rb") as opened:
        return client.audio.transcriptions.create(model="any", file=opened).text


def realtime(url: str) -> connect:
    return connect(f"{url.replace('http', 'ws')}/v1/realtime", open_timeout=60, ping_interval=None)


def appends(seconds: float) -> list[str]:
    size = round(2 * RATE * seconds)
    audios = (base64.b64encode(PCM[at : at + size]).decode() for at in range(0, len(PCM), size))
    return [json.dumps({"type": "input_audio_buffer.append", "audio": audio}) for audio in audios]


@app.command()
def throughput(speech: Path, every: int = 10, rounds: int = 3) -> None:
    """Of the rounds, each interface's fastest counts."""
    files = [utterance.audio for utterance in dataset(speech, "test-other", every)]
    with (
        Server(cached_export()) as server,
        gateway(server.url) as (url, process),
        Client(server.url) as client,
        OpenAI(base_url=f"{url}/v1", api_key="none") as sdk,
        ThreadPoolExecutor(IN_FLIGHT) as pool,
    ):
        create, times, before = sdk.audio.transcriptions.create, [], cpu_seconds(process)
        for _ in range(rounds):
            results, by_grpc = transcribe(client, files, Options())
            started = time.perf_counter()
            texts = list(pool.map(lambda file: create(model="any", file=file).text, files))
            times.append((by_grpc, time.perf_counter() - started))
        audio = sum(result.stats.audio_seconds for result in results)
        by_grpc, by_upload = map(min, *times)
        row("audio seconds a second, by gRPC and by upload", audio / by_grpc, audio / by_upload)
        row("throughput by upload / by gRPC", by_grpc / by_upload)
        row("the gateway's CPU ms a second", (cpu_seconds(process) - before) / audio / rounds * 1e3)
        same = sum(text == result.text for text, result in zip(texts, results, strict=True))
        row("texts that are equal", f"{same} of {len(files)}")


async def by_websocket(url: str, streams: int, seconds: int, frame_seconds: float) -> list[float]:
    """Each second's lag, from when its last frame was sent. Frames are made once, to save CPU."""
    frames = [Frame(Opcode.TEXT, t.encode()).serialize(mask=True) for t in appends(frame_seconds)]
    sockets, lags = [await realtime(url) for _ in range(streams)], []
    loop, origin = asyncio.get_running_loop(), time.perf_counter() + 0.5

    async def run(socket, start: float) -> None:
        def send(number: int) -> None:
            socket.transport.write(frames[number % len(frames)])
            sent[round((number + 1) * frame_seconds, 3)] = time.perf_counter()
            if (number + 1) * frame_seconds < seconds:
                due = start + (number + 1) * frame_seconds
                loop.call_later(due - time.perf_counter(), send, number + 1)

        sent = {}
        loop.call_later(start - time.perf_counter(), send, 0)
        async for message in socket:
            event = json.loads(message)
            assert "error" not in event, event
            if "words" in event and (end := event["words"][-1]["end"]) % 1 == 0:
                lags.extend([time.perf_counter() - sent[end]] * (2 < end < seconds - 1))
                if end == seconds:
                    break
        await socket.close()

    await asyncio.gather(*(run(s, origin + n / streams) for n, s in enumerate(sockets)))
    return lags


async def by_grpc(url: str, streams: int, seconds: int) -> list[float]:
    lags, origin = [], time.perf_counter() + 0.5

    async def run(client: AsyncClient, start: float) -> None:
        async with client.session(Options(stream=True, sample_rate=RATE)) as session:
            for second in range(1, seconds + 1):
                await asyncio.sleep(start + second - time.perf_counter())
                sent = time.perf_counter()
                await session.send(PCM[: 2 * RATE], last=second == seconds)
                lags.extend([time.perf_counter() - sent] * (2 < second < seconds - 1))

    async with AsyncClient(url) as client:
        await asyncio.gather(*(run(client, origin + n / streams) for n in range(streams)))
    return lags


@app.command()
def live(streams: list[int] = (100, 200, 250, 300), seconds: int = 15, frame_ms: int = 50) -> None:
    row("Streams", "gRPC, ms at 50% and 95%", "WebSocket", "Added at 95%", "Gateway's cores")
    with echo_server() as server, gateway(server) as (url, process):
        for count in streams:
            direct, before = uvloop.run(by_grpc(server, count, seconds)), cpu_seconds(process)
            relayed = uvloop.run(by_websocket(url, count, seconds, frame_ms / 1000))
            pairs = [1000 * np.quantile(lags, [0.5, 0.95]) for lags in (direct, relayed)]
            shown = ("{:.1f}, {:.1f}".format(*pair) for pair in pairs)
            row(count, *shown, pairs[1][1] - pairs[0][1], (cpu_seconds(process) - before) / seconds)


def peak_megabytes(process: psutil.Process, work: Callable[[], object]) -> int:
    with ThreadPoolExecutor(1) as pool:
        running, peak = pool.submit(work), 0
        while not running.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    running.result()
    return peak // 10**6


async def session(url: str, clips: int) -> None:
    """It commits after each clip, and waits for that."""
    async with realtime(url) as socket:
        for _ in range(clips):
            for message in [*appends(0.1), json.dumps({"type": "input_audio_buffer.commit"})]:
                await socket.send(message)
            while "completed" not in await socket.recv():
                pass


@app.command()
def memory(minutes: list[int] = (12, 120)) -> None:
    row("Minutes", "Upload's MB", "Peak MB in the upload", "In a session")
    with echo_server() as server, gateway(server) as (url, process), TemporaryDirectory() as folder:
        for length in minutes:
            clips, file = round(60 * length / 7), Path(folder, "long.wav")
            with wave.open(str(file), "wb") as written:
                written.setparams((1, 2, RATE, 0, "NONE", ""))
                for _ in range(clips):
                    written.writeframes(PCM)
            works = partial(upload, url, file), partial(asyncio.run, session(url, clips))
            row(length, file.stat().st_size // 10**6, *(peak_megabytes(process, w) for w in works))


if __name__ == "__main__":
    app()
