import pytest

from tests.support.openai_mock import MockServer


@pytest.fixture
def server():
    with MockServer() as running:
        yield running


@pytest.fixture
def decisions_sdk():
    pytest.importorskip("openai", minversion="3.26")  # The `llm` extra is tested on older ones too.


@pytest.fixture(params=["llm", "jev", "openai-decisions"])
def kind(request):
    """Each remote provider type."""
    if request.param == "openai-decisions":
        request.getfixturevalue("decisions_sdk")
    return request.param
