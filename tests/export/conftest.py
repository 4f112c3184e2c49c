import pytest

from delayed_fusion_export import Recipe
from tests import tiny


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    asr = tiny.save_parakeet(tmp_path_factory.mktemp("asr"))
    llm = tiny.save_llm("mistral", "phrases", tmp_path_factory.mktemp("llm"))
    return Recipe(asr=str(asr), llm=str(llm), precision="fp32")
