"""What users stored with an earlier release."""

from pathlib import Path

from delayed_fusion import Recognizer
from delayed_fusion.repository import MANIFEST
from tests.helpers import CLIPS


def test_an_export_of_format_1_opens(repository, recognizer, tmp_path):
    """Its graphs are the same as today's."""
    for model in ("encoder", "llm"):
        (tmp_path / model).symlink_to(repository / model)
    (tmp_path / MANIFEST).symlink_to(Path(__file__).with_name("format-1.json"))
    old = Recognizer(tmp_path)
    assert old.manifest.format_version == 1
    assert old.manifest.defaults.model_dump() == recognizer.manifest.defaults.model_dump()
    assert old.transcribe(CLIPS[1]).words == recognizer.transcribe(CLIPS[1]).words
