"""The gateway as a process, and OpenAI's SDK pointed at it."""

import base64
import subprocess
from contextlib import contextmanager
from tempfile import TemporaryFile
from types import SimpleNamespace

import numpy as np
from openai import AsyncOpenAI, OpenAI
from scipy.signal import resample_poly

from tests.helpers import CLIPS, COMMAND, silence

TRANSCRIPTION = "conversation.item.input_audio_transcription"
TWO_TURNS = np.concatenate([silence(1), CLIPS[1], silence(2), CLIPS[3], silence(2)])


@contextmanager
def gateway(url, *flags, **settings):
    """Its `process`, its `url`, and a function that gives its `log`."""
    command = [*COMMAND, "gateway", "--url", url, "--port=0", "--drain-seconds=0", *map(str, flags)]
    with (
        TemporaryFile("a+") as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, **settings
        ) as process,
    ):

        def read_log():
            log.seek(0)
            return log.read()

        try:
            ready = process.stdout.readline()
            assert ready, read_log()
            yield SimpleNamespace(process=process, url=ready.split()[-1], log=read_log)
        finally:
            process.terminate()
        process.wait()
        assert "Traceback" not in read_log()


def sdk(url, kind=OpenAI, api_key="none", **settings):
    return kind(base_url=f"{url}/v1", api_key=api_key, max_retries=0, **settings)


def async_sdk(url):
    return sdk(url, AsyncOpenAI)


def connect(client):
    """The SDK would make a plain address a secure one."""
    plain = str(client.base_url).replace("http", "ws", 1)
    return client.copy(websocket_base_url=plain).realtime.connect(
        extra_query={"intent": "transcription"}
    )


def session(include=None, **given):
    return {"type": "transcription", "audio": {"input": given}, "include": include}


def pcm(samples, rate=24_000):
    resampled = resample_poly(samples, rate // 1000, 16)
    return (np.clip(resampled, -1, 1) * 32767).astype("<i2").tobytes()


def pieces(data, size=2400):
    return [base64.b64encode(data[at : at + size]).decode() for at in range(0, len(data), size)]


def append(connection, data, size=2400):
    for audio in pieces(data, size):
        connection.input_audio_buffer.append(audio=audio)


def strictly(answer):
    """The SDK does not check what it gets against its own types."""
    return type(answer).model_validate(answer.to_dict())


def until(connection, kind, count=1):
    """The events up to the `count`th whose type ends in `kind`."""
    events = []
    while len(of(events, kind)) < count:
        events.append(strictly(connection.recv()))
        assert kind == "error" or events[-1].type != "error", events[-1]
    return events


def of(events, kind):
    return [event for event in events if event.type.endswith(kind)]
