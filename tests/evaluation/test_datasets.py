import json

import pytest

from delayed_fusion.errors import DatasetError
from delayed_fusion.evaluation.datasets import read_dataset

NAME = "Zoë's talk.flac"
ROW = json.dumps({"audio_filepath": NAME, "text": 'he said "so'}, ensure_ascii=False)
LAYOUTS = {
    "nemo": ("manifest.jsonl", {"manifest.jsonl": ROW}, NAME),
    "common voice": (
        "dev.tsv",
        {"dev.tsv": f'id\tpath\tsentence\n1\t{NAME}\the said "so'},
        f"clips/{NAME}",
    ),
    "kaldi": ("", {"wav.scp": f"u1 {NAME}", "text": 'u1\the said "so'}, NAME),
    "librispeech": ("", {"7/9/7-9.trans.txt": '7-9-0 he said "so'}, "7/9/7-9-0.flac"),
}


def write(folder, files, save=str.encode):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(save(text))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "save", [str.encode, lambda text: f"{text}\n\n".replace("\n", "\r\n \r\n").encode("utf-8-sig")]
)
def test_every_layout_reads_as_people_save_it(layout, save, tmp_path):
    entry, files, audio = LAYOUTS[layout]
    write(tmp_path, {**files, audio: ""}, save)
    (found,) = read_dataset(tmp_path / entry)
    assert (found.audio, found.reference) == (tmp_path / audio, 'he said "so')


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"m.jsonl": f"{ROW}\n\n{{oops"}, "m.jsonl:3: not one JSON object"),
        ({"m.jsonl": '{"audio_filepath": "a.wav"}'}, "m.jsonl:1: .*'text'"),
        ({"m.jsonl": ROW}, "m.jsonl:1: the audio .* is missing"),
        ({"m.jsonl": ROW[:-1] + ', "offset": 2.5}'}, "'offset'"),
        ({"m.tsv": "path,sentence\na.mp3,hello"}, "tab-separated"),
        ({"wav.scp": "u1 touch ran |", "text": "u1 hello"}, "wav.scp:1: commands are never run"),
        ({"wav.scp": "u1 a.wav", "text": "u1 hello\nu2 again"}, "text:2: u2 has no line"),
        ({"wav.scp": "u1 a.wav\nu1 b.wav", "text": "u1 hello"}, "wav.scp:2: u1 is also on"),
    ],
)
def test_faults_are_named_by_line(files, cause, tmp_path):
    write(tmp_path, files)
    with pytest.raises(DatasetError, match=cause):
        read_dataset(tmp_path if "text" in files else tmp_path / next(iter(files)))
