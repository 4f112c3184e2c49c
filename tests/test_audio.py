import io
import wave

import av
import numpy as np
import pytest

from delayed_fusion import AudioError, Options
from delayed_fusion.audio import read_audio
from delayed_fusion.audio.chunking import chunks
from tests.helpers import CLIPS, FILES

SPEECH = CLIPS[0]
ENCODINGS = [
    ("wav", "pcm_u8", 16000, "mono"),
    ("wav", "pcm_s24le", 48000, "stereo"),
    ("wav", "pcm_s16le", 44100, "5.1"),
    ("wav", "pcm_mulaw", 8000, "mono"),
    ("flac", "flac", 22050, "stereo"),
    ("mp3", "libmp3lame", 44100, "stereo"),
    ("m4a", "aac", 44100, "mono"),
    ("ogg", "libopus", 48000, "mono"),
    ("webm", "libopus", 48000, "mono"),
]


def encode(folder, extension, codec, rate, layout):
    path = folder / f"speech.{extension}"
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(SPEECH[None], "flt", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_any_encoding_gives_the_same_speech(encoding, tmp_path):
    samples = read_audio(encode(tmp_path, *encoding))
    assert abs(len(samples) - len(SPEECH)) < 800
    shared = min(len(samples), len(SPEECH))
    assert np.corrcoef(samples[:shared], SPEECH[:shared])[0, 1] > 0.9


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_a_file_that_is_cut_off_says_so(encoding, tmp_path):
    path = encode(tmp_path, *encoding)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(AudioError, match=f"{path.name}.*cut off"):
        read_audio(path)


@pytest.mark.parametrize("placeholder", [0xFFFFFFFF, 0x80000024])
def test_a_wav_that_was_written_to_a_pipe_is_whole(placeholder, tmp_path):
    path = encode(tmp_path, "wav", "pcm_s16le", 16000, "mono")
    data = bytearray(path.read_bytes())
    for place in (4, data.index(b"data") + 4):
        data[place : place + 4] = placeholder.to_bytes(4, "little")
    path.write_bytes(data)
    assert np.array_equal(read_audio(path), SPEECH)
    assert np.array_equal(read_audio(io.BytesIO(data)), SPEECH)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "empty"), (b"some notes\n" * 99, "not audio")],
)
def test_bad_files_are_named(content, cause, tmp_path):
    path = tmp_path / "talk.wav"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(AudioError, match=f"talk.wav: .*{cause}"):
        read_audio(path)


def test_a_name_is_never_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "concat:café 10:30 %d.flac"
    (tmp_path / name).write_bytes(FILES[0].read_bytes())
    assert np.array_equal(read_audio(name), SPEECH)


def test_chunks_hold_every_sample_once():
    pieces = np.split((SPEECH * 32768).astype(np.int16), [0, 5, 5, 40_000])
    cut, flags = zip(*chunks(pieces, Options(stream=True)), strict=True)
    assert np.array_equal(np.concatenate(cut), SPEECH)
    assert flags == (False,) * (len(cut) - 1) + (True,)


def test_stereo_arrays_are_refused():
    with pytest.raises(AudioError, match=r"shape \[n\], got float32 \[9, 2\]"):
        list(chunks(np.zeros((9, 2), np.float32), Options()))


@pytest.mark.parametrize("channels", [2, 3, 6, 9, 32])
def test_speech_on_any_one_channel_is_heard(channels, tmp_path):
    for channel in {0, channels // 2, channels - 1}:
        samples = np.zeros((len(SPEECH), channels), np.int16)
        samples[:, channel] = SPEECH * 32768
        with wave.open(str(tmp_path / "array.wav"), "wb") as file:
            file.setparams((channels, 2, 16000, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        assert np.allclose(read_audio(tmp_path / "array.wav") * channels, SPEECH)


def test_a_title_in_an_old_encoding_does_no_harm(tmp_path):
    path = encode(tmp_path, "wav", "pcm_s16le", 16000, "mono")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert b"Caf\xe9" in path.read_bytes()
    assert len(read_audio(path)) == len(SPEECH)
