# /// script
# dependencies = ["livekit-plugins-openai"]
# ///
"""LiveKit's own OpenAI plugin transcribes two turns, live and then by upload.

uv run examples/with_livekit.py http://127.0.0.1:8080
"""

import asyncio
import sys
from pathlib import Path

from livekit import rtc
from livekit.agents import stt, utils
from livekit.plugins import openai

SAMPLES, RATE = Path(__file__).parents[1] / "samples", 24_000
TURNS = {"austen-0880.flac": "young man", "austen-0930.flac": "himself"}
PAUSE = [rtc.AudioFrame.create(RATE, 1, RATE // 10)] * 20


async def main(url: str) -> None:
    turns = [
        [f async for f in utils.audio.audio_frames_from_file(str(SAMPLES / name), RATE)]
        for name in TURNS
    ]
    where = {"base_url": f"{url}/v1", "api_key": "none"}
    async with utils.http_context.open():
        live, texts = openai.STT(model="gpt-4o-transcribe", use_realtime=True, **where), []
        async with live.stream() as stream:
            for frame in [*turns[0], *PAUSE, *turns[1], *PAUSE]:
                stream.push_frame(frame)
                await asyncio.sleep(frame.duration)
            async for event in stream:
                if event.type == stt.SpeechEventType.FINAL_TRANSCRIPT:
                    texts.append(event.alternatives[0].text)
                if len(texts) == len(turns):
                    break
        await live.aclose()
        by_upload = openai.STT(model="whisper-1", **where)
        texts += [(await by_upload.recognize(turn)).alternatives[0].text for turn in turns]
    for text, ending in zip(texts, [*TURNS.values()] * 2, strict=True):
        print(text)
        assert ending in text


asyncio.run(asyncio.wait_for(main(sys.argv[1]), 90))
