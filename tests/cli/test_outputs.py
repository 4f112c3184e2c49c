import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import srt
import webvtt

from delayed_fusion_cli import outputs
from tests.helpers import CLIPS, FILES, TEXTS, errors, run


def save(path, *channels, codec="pcm_s16le", video=False):
    layout = ["mono", "stereo"][len(channels) - 1]
    with av.open(str(path), "w") as container:
        audio = container.add_stream(codec, rate=16000, layout=layout)
        if video:
            picture = container.add_stream("mpeg4", rate=1, width=32, height=32)
            black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            container.mux([*picture.encode(black), *picture.encode()])
        frame = av.AudioFrame.from_ndarray(np.stack(channels).astype("f4"), "fltp", layout)
        frame.sample_rate = 16000
        container.mux([*audio.encode(frame), *audio.encode()])


def test_a_folder_of_recordings_as_people_make_them(server, tmp_path):
    clip, folder = CLIPS[1], tmp_path / "in"
    (folder / "more").mkdir(parents=True)
    save(folder / "right.wav", 0 * clip, clip)
    save(folder / "backwards.wav", clip, -clip)
    save(folder / "quiet.wav", clip * 1e-4, codec="pcm_f32le")
    save(folder / "more/clipped.WAV", np.clip(clip * 20, -1, 1))
    save(folder / "right.mp4", clip, codec="aac", video=True)
    for name in ("notes.txt", "cover.jpg", "._right.wav", "old.srt"):
        (folder / name).write_text("not audio")
    done = run("transcribe", folder, "--url", server.url, "--output-dir", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    texts = {
        str(p.relative_to(tmp_path / "out")): p.read_text() for p in tmp_path.glob("out/**/*.txt")
    }
    assert set(texts) == {
        "right.wav.txt",
        "right.mp4.txt",
        "backwards.txt",
        "quiet.txt",
        "more/clipped.txt",
    }
    assert {name for name, text in texts.items() if errors(TEXTS[1], text) > 2} == set()


def test_subtitles_are_punctuated_and_two_inputs_keep_apart(server, tmp_path):
    for name, file in (("a", FILES[1]), ("b", FILES[3])):
        (tmp_path / name).mkdir()
        shutil.copy(file, tmp_path / name / "talk.flac")
    command = [
        "transcribe",
        tmp_path / "a/talk.flac",
        tmp_path / "b",
        "--url",
        server.url,
        "--format",
        "srt",
    ]
    assert "--output-dir" in run(*command).stderr
    assert run(*command, "--output-dir", tmp_path).returncode == 0
    for name, start in (("talk.flac.srt", "He was not"), ("talk.flac-2.srt", "He might")):
        (cue,) = srt.parse((tmp_path / name).read_text())
        assert cue.content.startswith(start)
        assert cue.content.endswith(".")


def test_live_subtitles(server):
    flags = ["--format", "vtt", "--stream", "--latency", 6, "--no-punctuate"]
    captions = webvtt.from_string(run("transcribe", FILES[2], "--url", server.url, *flags).stdout)
    assert errors(TEXTS[2], " ".join(c.text.replace("\n", " ") for c in captions)) <= 1


def test_files_as_people_save_them_work_like_clean_ones(server, tmp_path):
    def transcribe(hotwords, context):
        (tmp_path / "terms").write_bytes(hotwords)
        (tmp_path / "context").write_bytes(context)
        files = ["--hotwords", tmp_path / "terms", "--context-file", tmp_path / "context"]
        return run(
            "transcribe", FILES[1], "--url", server.url, *files, "--nbest", 2, "--format", "json"
        )

    clean = json.loads(transcribe(b"Young Man\nO'Brien\n", b"It's a novel.").stdout)
    saved = "\ufeffYoung  Man \r\n\r\nO\u2019Brien", "\ufeffIt\u2019s\r\n\r\na novel.\r\n"
    messy = json.loads(transcribe(*(text.encode() for text in saved)).stdout)
    assert clean["text"].endswith("Young Man")
    assert (messy["words"], messy["alternatives"]) == (clean["words"], clean["alternatives"])
    windows = transcribe(saved[0][1:].encode("utf-16"), saved[1][1:].encode("cp1252"))
    assert json.loads(windows.stdout)["alternatives"] == clean["alternatives"]


def test_output_names_never_collide():
    places = ["a.wav", "A.mp3", "a.wav", "a.wav.flac", "a.wav-2.ogg", "d/a.wav"]
    paths = outputs.output_paths(list(map(Path, places)), "srt")
    assert len({str(path).lower() for path in paths}) == len(places)
    assert paths[-1] == Path("d/a.srt")


def test_a_failed_write_leaves_the_old_output_whole(tmp_path):
    (path := tmp_path / "talk.srt").write_text("old")
    with pytest.raises(UnicodeEncodeError):
        outputs.replace_file(path, "new \udc80")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
