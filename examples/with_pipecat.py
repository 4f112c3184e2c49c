# /// script
# dependencies = ["av", "pipecat-ai[openai]"]
# ///
"""Pipecat's own OpenAI services transcribe two turns, live and then by upload.

uv run examples/with_pipecat.py http://127.0.0.1:8080
"""

import asyncio
import sys
from pathlib import Path

import av
from pipecat.frames import frames
from pipecat.services.openai.stt import OpenAIRealtimeSTTService, OpenAISTTService
from pipecat.tests.utils import SleepFrame, run_test

SAMPLES, RATE = Path(__file__).parents[1] / "samples", 16_000
TURNS = {"austen-0880.flac": "young man", "austen-0930.flac": "himself"}


def turn(name: str) -> list[frames.Frame]:
    """What a transport and its voice detector would send."""
    with av.open(str(SAMPLES / name)) as file:
        pieces = [frame.to_ndarray().tobytes() for frame in file.decode(audio=0)]
    sent = [frames.VADUserStartedSpeakingFrame()]
    for piece in pieces:
        sent += [frames.InputAudioRawFrame(piece, RATE, 1), SleepFrame(len(piece) / 2 / RATE)]
    return [*sent, frames.VADUserStoppedSpeakingFrame(), SleepFrame(4)]


async def main(url: str) -> None:
    live = f"{url.replace('http', 'ws', 1)}/v1/realtime"
    for service in (
        OpenAIRealtimeSTTService(api_key="none", base_url=live),
        OpenAISTTService(api_key="none", base_url=f"{url}/v1"),
    ):
        heard, _ = await run_test(service, frames_to_send=[f for name in TURNS for f in turn(name)])
        texts = [frame.text for frame in heard if isinstance(frame, frames.TranscriptionFrame)]
        for text, ending in zip(texts, TURNS.values(), strict=True):
            print(text)
            assert ending in text


asyncio.run(asyncio.wait_for(main(sys.argv[1]), 90))
