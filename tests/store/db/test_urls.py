import pytest

from decision import ConfigError, StoreError
from decision.store.db.database import Database
from tests.support.needs import free_port


@pytest.mark.parametrize("password", ["p@hidden", "p@hidden/x", "p@hidden?x", "p@hidden/x=y"])
def test_a_password_with_a_bare_at_sign_is_refused_and_not_shown(password):
    with pytest.raises(ConfigError, match="as %40") as refusal:
        Database(f"postgresql://user:{password}@127.0.0.1/name")
    assert "hidden" not in str(refusal.value)


def test_an_at_sign_may_stand_in_a_user_or_an_option():
    url = "postgresql://user@server:secret@127.0.0.1/name?application_name=a@b"
    assert Database(url).shown_url == "postgresql://user%40server:***@127.0.0.1/name"


@pytest.mark.parametrize("url", ["postgresql:///name?port=abc", "mysql:///name?connect_timeout=x"])
def test_an_option_with_an_illegal_value_is_a_configuration_error(url):
    with pytest.raises(ConfigError, match="an option after the"):
        Database(url)


@pytest.mark.parametrize("scheme", ["postgresql+asyncpg", "mysql+aiomysql"])
def test_an_option_of_another_driver_is_a_store_error(scheme):
    db = Database(f"{scheme}://user@127.0.0.1:{free_port()}/name?statement_cache=0")
    with pytest.raises(StoreError, match="cannot use the database"), db.read():
        pass
