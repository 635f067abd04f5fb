import pytest

from tests.support.openai_mock import MockServer


@pytest.fixture
def server():
    with MockServer() as running:
        yield running


@pytest.fixture(params=["llm", "jev"])
def kind(request):
    """Each remote provider type."""
    return request.param
