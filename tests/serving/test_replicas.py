"""Two real replicas behind a real nginx, with the config that we ship."""

import os
import signal
from itertools import pairwise

import numpy as np
import pytest

from delayed_fusion import Options, Stats, Transcript, Update, Word
from delayed_fusion_cli.triton.server import Server
from delayed_fusion_client import Client
from delayed_fusion_client.replay import Splice
from tests.helpers import CLIPS, TEXTS, errors, needs
from tests.serving.helpers import NGINX, balancer


@needs(NGINX, "nginx")
def test_killing_a_replica_in_mid_stream_loses_no_word(repository, server, recognizer):
    samples, options = np.concatenate([CLIPS[1], CLIPS[2], CLIPS[3]]), Options(latency=4.5)
    whole = Transcript.join(recognizer.stream(samples, options))
    with (
        Server(repository) as doomed,
        balancer([doomed, server]) as url,
        Client(url) as client,
    ):
        # One stream goes to each replica.
        streams, heard = [client.stream(samples, options) for _ in range(2)], [[], []]
        on_doomed = []
        for stream, updates in zip(streams, heard, strict=True):
            while sum(len(update.words) for update in updates) < 8:
                updates.append(next(stream))
            on_doomed.append(doomed.metrics()["live_streams"])
        assert on_doomed[-1] == 1
        if on_doomed[0]:  # The survivor's own stream ends first: a slow machine admits only one.
            streams, heard = streams[::-1], heard[::-1]
        os.killpg(doomed.process.pid, signal.SIGKILL)
        for stream, updates in zip(streams, heard, strict=True):
            updates += stream
            found = Transcript.join(updates)
            assert "".join(update.text for update in updates) == found.text
            assert len(found.words) == len(whole.words)
            assert errors(whole.text, found.text) <= 1
            assert [w.start for w in found.words] == pytest.approx(
                [w.start for w in whole.words], abs=0.15
            )
            assert all(a.end <= b.start + 0.05 for a, b in pairwise(found.words))
            assert found.stats.audio_seconds == pytest.approx(len(samples) / 16000)
        assert errors(TEXTS[1], client.transcribe(CLIPS[1]).text) <= 1


def update(*words):
    return Update(
        words=tuple(Word(w, start, start + 0.08, 1) for w, start in words), stats=Stats(9)
    )


@pytest.mark.parametrize(
    "again",
    [
        [("e", 0.1), ("had", 1.0), ("had", 1.24), ("none", 1.4)],
        [("had", 1.08), ("Had,", 1.32), ("none", 1.4)],  # Later, and in another form.
        [("had", 0.92), ("had", 1.16), ("none", 1.24)],  # Earlier.
        [("he", 0.8), ("hat", 1.0), ("at", 1.24), ("none", 1.4)],  # Misheard.
        [("none", 1.4)],
    ],
)
def test_words_that_are_heard_again_are_dropped_and_no_others(again):
    for cut in range(len(again)):
        splice = Splice()
        text = splice(update(("he", 4.8), ("had", 5.0), ("had", 5.24))).text
        splice.restart(4.0)
        text += splice(update(*again[:cut])).text + splice(update(*again[cut:])).text
        assert text == "he had had none"
