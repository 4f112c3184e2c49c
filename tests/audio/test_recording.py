"""Recordings as people have them, through the real small models."""

import io

import numpy as np
import pytest

from delayed_fusion import AudioError, Options, RequestError, Transcript
from delayed_fusion.audio.recording import Recording
from tests.audio.helpers import LEFT, RIGHT, Pipe, delayed, reverberated, together, write
from tests.helpers import CLIPS, FILES, TEXTS, errors, silence

GREEDY = Options(fusion="none", beam=1)
SHORT = CLIPS[1]
PCM = (SHORT * 32768).astype("<i2").tobytes()


@pytest.fixture(scope="module")
def short(recognizer):
    return recognizer.transcribe(SHORT, GREEDY)


def side(transcript, channel):
    return [(w.word, w.start, w.end) for w in transcript.words if w.channel == channel]


def test_both_sides_of_a_call_are_as_if_decoded_alone(recognizer, tmp_path):
    call, options = together(LEFT, RIGHT), Options(fusion="none", nbest=2)
    found = recognizer.transcribe(write(tmp_path / "call.flac", call), options)
    for channel in (0, 1):
        alone = recognizer.transcribe(call[:, channel], options)
        assert side(found, channel) == side(alone, None) != []
        texts = [a.text for a in found.alternatives if a.channel == channel]
        assert texts == [a.text for a in alone.alternatives]
    assert [word.start for word in found.words] == sorted(word.start for word in found.words)
    assert found.stats.audio_seconds == len(call) / 16000


def test_turns_are_lines_live_or_not(recognizer, tmp_path):
    call = together(np.concatenate([SHORT, silence(4), SHORT]), delayed(CLIPS[3], 3.2))
    data = write(tmp_path / "call.wav", call).read_bytes()
    updates = list(recognizer.stream(Pipe(data), GREEDY))
    whole, live = recognizer.transcribe(data, GREEDY).text, "".join(u.text for u in updates)
    for text in (whole, live, Transcript.join(updates).text):
        lines = zip(text.split("\n"), [TEXTS[1], TEXTS[3], TEXTS[1]], strict=True)
        assert all(errors(reference, line) <= 2 for line, reference in lines)
    assert [update.channel for update in updates if update.end_of_turn] == [0, 1, 0]


@pytest.mark.parametrize(
    "other",
    [
        0.5 * SHORT,
        0.05 * SHORT,
        delayed(SHORT, 0.01),
        delayed(SHORT, 0.3),
        reverberated(SHORT, 0.3),
    ],
    ids=["panned", "leaked", "delayed", "echoed", "reverberated"],
)
def test_one_voice_on_two_channels_gives_its_words_once(other, recognizer, short, tmp_path):
    path = write(tmp_path / "talk.flac", together(SHORT, other))
    assert errors(short.text, recognizer.transcribe(path, GREEDY).text) <= 2


@pytest.mark.parametrize("opened", [bytes, Pipe])
def test_a_track_with_no_speech_gives_way_and_is_named(opened, recognizer, short, tmp_path, caplog):
    hum = 0.1 * np.sin(np.arange(len(SHORT)) / 9)
    data = write(tmp_path / "film.mkv", silence(3), hum, SHORT, CLIPS[3]).read_bytes()
    assert recognizer.transcribe(opened(data), GREEDY).words == short.words
    assert "from audio track 2. Left out: 0, 1, 3." in caplog.text
    chosen = recognizer.transcribe(opened(data), Options(track=3).over(GREEDY))
    assert errors(TEXTS[3], chosen.text) <= 2
    with pytest.raises(AudioError, match="no audio track 4, only 0, 1, 2, 3"):
        recognizer.transcribe(opened(data), Options(track=4))


@pytest.mark.parametrize("start", [2, 3600])
def test_a_late_start_moves_every_word(start, recognizer, short, tmp_path):
    found = recognizer.transcribe(write(tmp_path / "film.mkv", SHORT, start=start), GREEDY)
    assert errors(short.text, found.text) <= 1
    assert found.words[0].start == pytest.approx(short.words[0].start + start, abs=0.05)
    assert found.stats.audio_seconds <= len(SHORT) / 16000 + 5


@pytest.mark.parametrize("gap", [0.15, 2, 600])
def test_a_gap_in_the_timestamps_moves_the_later_words(gap, recognizer, short, tmp_path):
    twice = np.concatenate([SHORT, silence(3.5 - len(SHORT) / 16000), SHORT])
    found = recognizer.transcribe(write(tmp_path / "call.webm", twice, gap=(3.2, gap)), GREEDY)
    assert errors(f"{short.text} {short.text}", found.text) <= 2
    assert found.words[0].start == pytest.approx(short.words[0].start, abs=0.05)
    assert found.words[-1].end == pytest.approx(short.words[-1].end + 3.5 + gap, abs=0.05)


def test_the_error_of_a_cut_off_file_carries_the_words_before_the_cut(recognizer, short, tmp_path):
    data = write(tmp_path / "talk.mp3", np.concatenate([SHORT, silence(2), LEFT])).read_bytes()
    with pytest.raises(AudioError, match=r"cut off at 4\.\d s of 12\.1 s") as failure:
        recognizer.transcribe(data[: len(data) * 35 // 100], GREEDY)
    assert errors(short.text, failure.value.transcript.text) <= 1


def test_bytes_are_a_file_and_pieces_of_bytes_are_pcm(recognizer, short):
    frames = (PCM[start : start + 641] for start in range(0, len(PCM), 641))
    assert list(recognizer.transcribe_many([FILES[1].read_bytes(), frames], GREEDY)) == [short] * 2
    assert recognizer.session(GREEDY).send(PCM, last=True).words == short.words


def test_chunks_hold_every_sample_once():
    pieces = np.split((LEFT * 32768).astype(np.int16), [0, 5, 5, 40_000])
    chunks = list(Recording(Options(stream=True)).chunks(pieces))
    assert np.array_equal(np.concatenate([chunk.samples for chunk in chunks]), LEFT)
    assert [chunk.last for chunk in chunks] == [False] * (len(chunks) - 1) + [True]


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (np.zeros((9, 2), np.float32), r"shape \[n\], got float32 \[9, 2\]"),
        (None, "got NoneType"),
        ([0.1, 0.2], "got float"),
        ({"array": SHORT}, "got dict"),
        (io.StringIO("RIFF"), "mode 'rb'"),
        (PCM, "no header"),
        ([FILES[1].read_bytes()], "a file's bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_audio_of_a_wrong_type_is_named(audio, cause, recognizer):
    with pytest.raises(AudioError, match=cause):
        recognizer.transcribe(audio)


def test_other_arguments_of_a_wrong_type_are_named(recognizer):
    for method in (recognizer.transcribe, recognizer.stream):
        with pytest.raises(RequestError, match=r"must be an Options.* not a dict"):
            method(SHORT, {"beam": 4})
    with pytest.raises(RequestError, match="a list of inputs, and not a str"):
        list(recognizer.transcribe_many("talk.wav"))
