import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")


@pytest.fixture(scope="session")
def repository():
    """Real, small models: wav2vec2-base and SmolLM2-135M."""
    from delayed_fusion_export import Recipe, cached_export
    from tests.helpers import SMALL_ASR

    return cached_export(Recipe(asr=SMALL_ASR))


@pytest.fixture(scope="session")
def joint_repository():
    from delayed_fusion_export import Recipe, cached_export
    from tests.helpers import SMALL_ATTENTION

    return cached_export(Recipe(attention=SMALL_ATTENTION))


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    from delayed_fusion_export import Recipe
    from tests import tiny

    asr = tiny.save_parakeet(tmp_path_factory.mktemp("asr"))
    llm = tiny.save_llm("mistral", "phrases", tmp_path_factory.mktemp("llm"))
    return Recipe(asr=str(asr), llm=str(llm), precision="fp32")


@pytest.fixture(scope="session")
def tiny_cache(tmp_path_factory):
    """Where the tiny models' exports are cached, apart from the user's."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def recognizer(repository):
    from delayed_fusion import Recognizer

    with Recognizer(repository) as opened:
        yield opened


@pytest.fixture(scope="session")
def server(repository):
    from delayed_fusion_cli.triton.server import Server

    with Server(repository) as running:
        yield running


@pytest.fixture
def client(server):
    from delayed_fusion_client import Client

    with Client(server.url) as connected:
        yield connected
