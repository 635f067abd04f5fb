import pytest

from tests.support.dashboards import client_of
from tests.support.trials import Desk


@pytest.fixture
def desk(make_layer):
    return Desk(make_layer)


@pytest.fixture
def client(desk):
    """The dashboard as one who may do anything sees it, mounted under /ops."""
    return client_of(desk.layer)
