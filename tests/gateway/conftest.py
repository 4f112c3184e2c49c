import pytest

from tests.gateway.helpers import gateway, sdk


@pytest.fixture(scope="session")
def api(server):
    with gateway(server.url) as running:
        yield running


@pytest.fixture
def openai(api):
    with sdk(api.url) as client:
        yield client
