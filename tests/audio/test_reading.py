import io
import re
import socket
import wave

import numpy as np
import pytest

from delayed_fusion import AudioError
from delayed_fusion.audio import read_audio
from delayed_fusion.audio.reading import Track
from delayed_fusion.audio.source import open_source
from tests.audio.helpers import Pipe, write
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
    return write(folder / f"speech.{extension}", SPEECH, codec=codec, rate=rate, layout=layout)


def read(file, *excerpt):
    """The blocks that could be read, and the error after them."""
    blocks = []
    try:
        with open_source(file) as source:
            blocks.extend(Track(source, None, live=False).blocks(*excerpt))
    except AudioError as error:
        return blocks, str(error)
    return blocks, None


def seconds(blocks):
    return sum(len(block.samples) for block in blocks) / 16000


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_any_encoding_gives_the_same_speech_from_a_file_its_bytes_or_a_pipe(encoding, tmp_path):
    samples = read_audio(path := encode(tmp_path, *encoding))
    assert abs(len(samples) - len(SPEECH)) < 800
    shared = min(len(samples), len(SPEECH))
    assert np.corrcoef(samples[:shared], SPEECH[:shared])[0, 1] > 0.9
    assert np.array_equal(read_audio(path.read_bytes()), samples)
    assert np.array_equal(read_audio(Pipe(path.read_bytes()))[:shared], samples[:shared])


@pytest.mark.parametrize("opened", [bytes, Pipe])
@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_a_file_that_is_cut_off_gives_what_is_left_and_says_so(encoding, opened, tmp_path):
    data = encode(tmp_path, *encoding).read_bytes()
    blocks, error = read(opened(data[: len(data) * 2 // 3]))
    assert "cut off" in error
    assert 3.5 < seconds(blocks) < 5.5 or encoding[0] == "m4a"  # Its index was at the end.


@pytest.mark.parametrize("extension", ["flac", "mp3", "m4a", "ogg", "webm", "mkv"])
def test_a_glitch_costs_only_its_own_seconds_and_is_reported(extension, tmp_path):
    path = write(tmp_path / f"talk.{extension}", np.tile(SPEECH, 4))
    data = bytearray(path.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 3000] = np.random.default_rng(0).bytes(3000)
    blocks, error = read(data)
    assert "damaged" in error or "cut off" in error
    tail = np.concatenate([block.samples[:, 0] for block in blocks])[-34000:]
    end = SPEECH[-32000:-2000]
    assert np.correlate(tail, end).max() > 0.8 * (end @ end)


def test_a_flac_that_was_trimmed_without_a_new_header_is_whole(tmp_path):
    data = bytearray(write(tmp_path / "talk.flac", SPEECH).read_bytes())
    assert int.from_bytes(data[22:26]) == len(SPEECH)
    data[22:26] = (9 * len(SPEECH)).to_bytes(4)
    assert np.array_equal(read_audio(data), SPEECH)


@pytest.mark.parametrize("extension", ["mp3", "flac", "ogg"])
@pytest.mark.parametrize("trailer", [b"TAG".ljust(128), bytes(5000)], ids=["a tag", "zeros"])
def test_what_follows_a_complete_file_is_no_damage(extension, trailer, tmp_path):
    path = write(tmp_path / f"talk.{extension}", SPEECH)
    assert len(read_audio(path.read_bytes() + trailer)) == pytest.approx(len(SPEECH), abs=1600)


@pytest.mark.parametrize("picture_bytes", [0, 100_000])
def test_joined_mp3s_give_both_parts(picture_bytes, tmp_path):
    first = write(tmp_path / "a.mp3", CLIPS[0], rate=44100, layout="stereo").read_bytes()
    second = write(tmp_path / "b.mp3", CLIPS[1], rate=44100).read_bytes()
    size = bytes(picture_bytes >> shift & 127 for shift in (21, 14, 7, 0))
    tags = b"TAG".ljust(128) + b"ID3\3\0\0" + size + np.random.default_rng(0).bytes(picture_bytes)
    samples = read_audio(first + tags * bool(picture_bytes) + second)
    assert len(samples) == pytest.approx(len(CLIPS[0]) + len(CLIPS[1]), abs=3200)


@pytest.mark.parametrize("opened", [bytes, Pipe])
@pytest.mark.parametrize("stated", [0, 32000, 2 * len(SPEECH)])
def test_a_wav_is_read_to_the_end_of_its_samples_whatever_its_header_says(stated, opened, tmp_path):
    data = bytearray(write(tmp_path / "talk.wav", SPEECH).read_bytes())
    place = data.index(b"data") + 4
    data[place : place + 4] = stated.to_bytes(4, "little")
    if stated == 2 * len(SPEECH):
        data += b"LIST" + (9000).to_bytes(4, "little") + b"INFO" * 2250
    assert np.array_equal(read_audio(opened(data)), SPEECH)


def test_a_long_pipe_is_not_kept(tmp_path):
    speech = np.tile(SPEECH, 30)
    with open_source(Pipe(write(tmp_path / "talk.wav", speech).read_bytes())) as source:
        source.forget()
        blocks = list(Track(source, None, live=False).blocks())
        assert source._file.seek(0, io.SEEK_END) < source.size / 2
    assert np.array_equal(np.concatenate([block.samples[:, 0] for block in blocks]), speech)


@pytest.mark.parametrize(
    ("extension", "law"), [("ul", "mulaw"), ("ULAW", "mulaw"), ("al", "alaw"), ("alaw", "alaw")]
)
def test_raw_telephone_audio_is_8_khz(extension, law, tmp_path):
    path = write(tmp_path / f"call.{extension}", SPEECH, codec=f"pcm_{law}", rate=8000, format=law)
    assert np.corrcoef(read_audio(path), SPEECH)[0, 1] > 0.9


@pytest.mark.parametrize("name", ["talk.raw", "talk.pcm", "talk.sw", "talk", "talk.wav"])
def test_samples_with_no_header_are_refused_for_want_of_a_rate(name, tmp_path):
    (tmp_path / name).write_bytes((SPEECH * 32768).astype("<i2").tobytes())
    with pytest.raises(AudioError, match=r"no header to state .* rate"):
        read_audio(tmp_path / name)


@pytest.mark.parametrize("extension", ["wav", "flac", "mp3", "m4a", "ogg", "webm"])
@pytest.mark.parametrize("offset", [0, 1.5, 12.25])
def test_an_excerpt_is_the_same_stretch_as_in_the_whole(extension, offset, tmp_path):
    path = write(tmp_path / f"talk.{extension}", np.concatenate(CLIPS))
    blocks, error = read(path, offset, 3)
    assert (error, blocks[0].start) == (None, pytest.approx(0, abs=1e-3))
    excerpt = np.concatenate([block.samples[:, 0] for block in blocks])
    whole = np.pad(read_audio(path), 200)[round(offset * 16000) :][: 48000 + 400]
    assert len(excerpt) == pytest.approx(48000, abs=1)
    assert np.correlate(whole, excerpt).max() > 0.95 * (excerpt @ excerpt)
    assert "ends before the offset" in read(path, 99, 3)[1]


@pytest.mark.parametrize(
    "opened", [str, lambda path: path.open("rb"), lambda p: Pipe(p.read_bytes())]
)
@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\nhttp://{address}/a.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile talk.flac\n",
    ],
)
@pytest.mark.parametrize("is_known", [True, False])
def test_a_playlist_opens_nothing(playlist, opened, is_known, tmp_path, monkeypatch):
    if not is_known:  # FFmpeg itself must refuse, whatever kinds of playlist we have heard of.
        monkeypatch.setattr("delayed_fusion.audio.container._PLAYLIST", re.compile(b"(?!)"))
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "talk.flac", SPEECH)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = "{}:{}".format(*listener.getsockname())
        (tmp_path / "list.m3u8").write_text(playlist.format(address=address))
        with pytest.raises(AudioError, match="playlist" if is_known else "not audio"):
            read_audio(opened(tmp_path / "list.m3u8"))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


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
