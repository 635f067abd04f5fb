import pytest

from tests.support.loops import Rig


@pytest.fixture
def rig(make_layer):
    return Rig(make_layer, is_async=False)


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def either(request, make_layer):
    return Rig(make_layer, is_async=request.param)
