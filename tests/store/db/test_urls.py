from contextlib import closing
from urllib.parse import quote
from uuid import uuid4

import pytest

from decision import ConfigError, StoreError
from decision.store.db.database import Database
from decision.store.health import examine_store
from decision.store.schema import open_store
from tests.support.hosts import on
from tests.support.layers import TEAM, stored_records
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
def test_an_option_that_is_not_understood_is_named(scheme):
    with pytest.raises(ConfigError, match="has no option 'statement_cache'"):
        Database(f"{scheme}://user@127.0.0.1/name?statement_cache=0")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://a,b/name", "one host"),
        ("postgresql://a:x,b/name", "should look like"),
        ("postgresql:///name?ssl=maybe", "ssl should be"),
        ("mysql:///name?ssl-mode=VERIFY_CA&ssl-ca=absent.pem", "No such file"),
    ],
)
def test_a_url_that_cannot_work_names_the_cause(url, cause):
    with pytest.raises(ConfigError, match=cause):
        Database(url)


def ask(url, query="SELECT 1"):
    with closing(Database(url)) as db, db.read() as connection:
        return connection.exec_driver_sql(query).one()[-1]


def respelt(url, scheme, options=""):
    return f"{scheme}://{url.partition('://')[2]}{options}"


@on("postgresql", "pgbouncer")
@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("postgis", ""),
        ("postgresql+asyncpg", "?ssl=prefer&prepared_statement_cache_size=0"),
        ("postgres", "?pgbouncer=true&connection_limit=1&schema=public"),
        ("jdbc:postgresql", "?ssl=false&client_encoding=latin1"),
    ],
)
def test_a_postgresql_url_works_as_hosts_have_it(empty_url, scheme, options):
    assert ask(respelt(empty_url, scheme, options), "SELECT '😀'") == "😀"


@pytest.mark.parametrize("option", ["ssl=require", "ssl=true", "ssl-mode=REQUIRED"])
def test_another_drivers_demand_for_tls_is_kept(option):
    assert Database(f"postgresql+asyncpg://host/name?{option}").url.query == {"sslmode": "require"}


@on("postgresql")
def test_of_several_hosts_the_one_that_answers_is_used(empty_url):
    url = empty_url.replace("@", f"@127.0.0.1:{free_port()},", 1)
    assert ask(url) == 1
    assert "@127.0.0.1," in Database(url).shown_url
    assert Database(url).url.query["target_session_attrs"] == "read-write"


@on("mysql")
def test_mysqls_ssl_mode_is_obeyed(empty_url):
    cipher = "SHOW SESSION STATUS LIKE 'Ssl_cipher'"
    assert ask(f"{empty_url}?ssl-mode=REQUIRED", cipher)
    assert not ask(f"{empty_url}?ssl-mode=DISABLED", cipher)
    with pytest.raises(StoreError):  # It has signed its own certificate.
        ask(f"{empty_url}?ssl-mode=VERIFY_IDENTITY")


@on("mariadb")
def test_required_tls_never_falls_back_to_plain_text(empty_url):
    if ask(empty_url, "SELECT @@have_ssl") == "YES":
        assert ask(f"{empty_url}?ssl-mode=REQUIRED", "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
    else:
        *_, finding = examine_store(f"{empty_url}?ssl-mode=REQUIRED")
        assert "TLS failed" in finding.message


@on("mariadb", "mysql")
@pytest.mark.parametrize(
    "option", ["charset=utf8", "charset=latin1", "init_command=SET+NAMES+utf8"]
)
def test_an_emoji_is_stored_whatever_charset_the_url_names(make_layer, database_url, option):
    layer = make_layer(database_url=f"{database_url}?{option}")
    scenario = layer.scenario("S", TEAM)
    for subject in ("😀", "plain"):
        scenario.decide("billing", subject=subject)
        scenario.label("tech", subject=subject)
    found = {(record.subject, record.label) for record in stored_records(layer)}
    assert found == {("😀", "tech"), ("plain", "tech")}


@on("postgresql", "pgbouncer")
def test_a_role_and_a_schema_hold_for_all_our_statements_and_no_one_elses(make_layer, empty_url):
    role = f"app {uuid4().hex}"
    with closing(Database(empty_url)) as admin:
        with admin.write() as connection:
            connection.exec_driver_sql(
                f'CREATE ROLE "{role}"; CREATE SCHEMA own AUTHORIZATION "{role}"'
            )
        try:
            url = f"{empty_url}?schema=own&assume_role={quote(role)}"
            open_store(url, create=True).close()
            layer = make_layer(database_url=url, mode="ACTIVE")
            scenario = layer.scenario("S", TEAM, rule=lambda request: "tech")
            assert layer.ready(60) and scenario.decide("billing", subject=1).value == "tech"
            scenario.label("tech", subject=1)
            assert [record.label for record in stored_records(layer)] == ["tech"]
            layer.close()
            assert {finding.status for finding in examine_store(url)} == {"ok"}
            owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'own'"
            assert ask(empty_url, owners) == ask(url, "SELECT current_user") == role
            assert role not in {ask(empty_url, "SELECT current_user") for _ in range(8)}
        finally:
            with admin.write() as connection:
                connection.exec_driver_sql(f'DROP OWNED BY "{role}" CASCADE; DROP ROLE "{role}"')
