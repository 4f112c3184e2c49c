import json
from math import inf

import pytest

from delayed_fusion.errors import DatasetError
from delayed_fusion.evaluation.datasets import read_dataset
from tests.helpers import FILES

NAME = "Zoë's talk.flac"
ROW = json.dumps({"audio_filepath": NAME, "text": 'he said "so'}, ensure_ascii=False)
LAYOUTS = {
    "nemo": ("manifest.jsonl", {"manifest.jsonl": ROW}, NAME),
    "common voice": (
        "dev.tsv",
        {"dev.tsv": f'id\tpath\tsentence\n1\t{NAME}\the said "so'},
        f"clips/{NAME}",
    ),
    "excel": ("dev.csv", {"dev.csv": f'File Name;Transcript\n{NAME};"he said ""so"'}, NAME),
    "titled": (
        "dev.txt",
        {"dev.txt": f'sep=,\nMy calls,,\ntext, wav_filename\n"he said ""so", clips\\{NAME}\n,,'},
        f"clips/{NAME}",
    ),
    "no header": ("dev.csv", {"dev.csv": f'{NAME}|he said "so'}, NAME),
    "pairs": ("", {"a/Zoë's talk.TXT": 'he said\n"so', "LICENSE": ""}, f"a/{NAME}"),
    "kaldi": ("", {"wav.scp": f"u1 {NAME}", "text": 'u1\the said "so'}, NAME),
    "librispeech": ("", {"7/9/7-9.trans.txt": '7-9-0 he said "so'}, "7/9/7-9-0.flac"),
}


def write(folder, files, save=str.encode):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(save(text))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n \r\n", "\r"])
def test_every_layout_reads_as_people_save_it(layout, encoding, newline, tmp_path):
    entry, files, audio = LAYOUTS[layout]
    write(
        tmp_path, {**files, audio: ""}, lambda t: f"{t}\n".replace("\n", newline).encode(encoding)
    )
    (found,) = read_dataset(tmp_path / entry)
    assert (found.audio, found.reference) == (tmp_path / audio, 'he said "so')


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"m.jsonl": f"{ROW}\n\n{{oops", NAME: ""}, "m.jsonl:3: not one JSON object"),
        ({"m.jsonl": '{"audio_filepath": "a.wav"}'}, "m.jsonl:1: .*'text'"),
        ({"m.jsonl": ROW}, "m.jsonl:1: the audio .* is missing"),
        ({"m.jsonl": ROW[:-1] + ', "offset": -2}', NAME: ""}, "offset -2 is not a time"),
        ({"m.csv": "id,words\n1,hello"}, "expected a header .* 'id,words'"),
        ({"m.csv": "path,text,transcript\na.mp3,b,c"}, "'text' or 'transcript' may be the text"),
        ({"m.csv": "path,text,age\na.mp3,well, yes,30"}, "m.csv:2: 4 columns"),
        ({"m.csv": "path,start,end,text\na.mp3,2,1,hi", "a.mp3": ""}, "not after the start"),
        ({"m.csv": "path,start,end,text\na.mp3,,1,hi"}, "the offset is empty"),
        ({"m.csv": "p\0a\0t\0h\0"}, "encoding is not marked"),
        ({"wav.scp": "r a.wav", "text": "u hi", "segments": "u s 0 1"}, "s has no line in wav.scp"),
        ({"wav.scp": "u1 touch ran |", "text": "u1 hello"}, "wav.scp:1: commands are never run"),
        ({"wav.scp": "u1 a.wav", "text": "u1 hello\nu2 again"}, "text:2: u2 has no line"),
        ({"wav.scp": "u1 a.wav\nu1 b.wav", "text": "u1 hello"}, "wav.scp:2: u1 is also on"),
    ],
)
def test_faults_are_named_by_line(files, cause, tmp_path):
    write(tmp_path, files)
    with pytest.raises(DatasetError, match=cause):
        read_dataset(tmp_path if "text" in files else tmp_path / next(iter(files)))


def test_audio_with_no_reference_beside_it_is_never_left_out(tmp_path):
    write(tmp_path, {"a.wav": "", "a.txt": "hello", "b.wav": ""})
    with pytest.raises(DatasetError, match=r"b\.wav: it has no reference beside it"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("table", "references"),
    [
        ('path\tsentence\na.mp3\t"Go, he said\na.mp3\tand left."', ['"Go, he said', 'and left."']),
        ('path,text\na.mp3,"two\nlines"\na.mp3,well, yes', ["two\nlines", "well, yes"]),
        ("path;text;age\na.mp3;well, yes;\na.mp3;", ["well, yes", ""]),
    ],
)
def test_quotes_and_separators_in_a_reference_join_no_rows(table, references, tmp_path):
    write(tmp_path, {"m.csv": table, "a.mp3": ""})
    assert [u.reference for u in read_dataset(tmp_path / "m.csv")] == references


def nemo(**times):
    return {"m.jsonl": json.dumps({"audio_filepath": str(FILES[0]), "text": "hi", **times})}


@pytest.mark.parametrize(
    ("files", "span"),
    [
        (nemo(offset=0, duration=3), (0, 3)),
        (nemo(offset=2.5), (2.5, inf)),
        (nemo(duration=3), (0, 3)),
        (nemo(duration=7), (0, inf)),  # The file lasts 7.1 s.
        ({"m.csv": f"path;start;end;text\n{FILES[0]};1,5;0:04;hi"}, (1.5, 2.5)),
        ({"wav.scp": f"r {FILES[0]}", "text": "u hi", "segments": "u r 1.5 4"}, (1.5, 2.5)),
        ({"wav.scp": f"r {FILES[0]}", "text": "u hi", "segments": "u r 1.5 -1"}, (1.5, inf)),
    ],
)
def test_an_utterance_may_be_part_of_a_file(files, span, tmp_path):
    write(tmp_path, files)
    (found,) = read_dataset(tmp_path if "text" in files else tmp_path / next(iter(files)))
    assert (found.offset, found.duration) == span
