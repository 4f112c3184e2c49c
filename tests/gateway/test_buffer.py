"""The input buffer and the items, which need no server."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from delayed_fusion import Update, Word
from delayed_fusion_gateway.realtime.buffer import InputBuffer
from delayed_fusion_gateway.realtime.items import Items
from tests.gateway.helpers import TWO_TURNS, pcm, session

DATA = pcm(TWO_TURNS)


@given(st.lists(st.integers(1, 90_000) | st.sampled_from(["commit", "rest", "hint"]), max_size=20))
def test_every_sample_is_sent_once_and_at_its_time(actions):
    buffer, chunks, size = InputBuffer(), [], 0
    for number, action in enumerate([2, *actions, "rest"]):
        if action == "hint":
            hint = {"session": session(transcription={"prompt": str(number)})}
            buffer.configure(buffer.config.updated(hint))
        elif action == "rest":
            chunks += buffer.end_stream()
        else:
            piece = DATA[size : size + (2 if action == "commit" else action)]
            chunks, size = chunks + buffer.append(piece), size + len(piece)
            chunks += [buffer.commit()] if action == "commit" and piece[1:] else []
    expected = np.frombuffer(DATA, "<i2", size // 2) / 32768
    assert np.array_equal(np.concatenate([chunk.samples for chunk in chunks]), expected)
    counts = np.cumsum([len(chunk.samples) for chunk in chunks])
    assert [round(chunk.end * 24_000) for chunk in chunks] == counts.tolist()
    assert all(a.last == (a.stream is not b.stream) for a, b in pairwise(chunks))


def test_two_hours_of_odd_pieces_do_not_drift():
    buffer, piece, count = InputBuffer(), bytes(2 * 239_993), 720
    for _ in range(count):
        buffer.append(piece)
    assert buffer.commit().end == count * 239_993 / 24_000


def kinds(items, chunk, update):
    return [event["type"].rpartition(".")[2] for event in items.hear(chunk, update)]


def test_speech_that_turns_out_to_be_noise_still_stops():
    items, (first, second, third) = Items(), InputBuffer().append(bytes(3 * 48_000))
    assert kinds(items, first, Update()) == []
    assert kinds(items, second, Update(partial="uh")) == ["speech_started"]
    assert kinds(items, third, Update()) == ["speech_stopped", "committed", "completed"]


def test_a_delta_never_holds_partial_text():
    (chunk,) = InputBuffer().append(bytes(48_000))
    _, delta = Items().hear(chunk, Update(" so", "then", (Word("so", 0.1, 0.2, 1),)))
    assert delta["delta"] == "so"
