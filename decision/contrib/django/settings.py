"""The layer's configuration, from Django's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from sqlalchemy import URL

from decision.contrib.options import settings_from
from decision.core.errors import ConfigError
from decision.core.settings import Settings, suggestion

# These shape Django's own sessions. The other OPTIONS say how to reach the server.
_SESSION_OPTIONS = {
    *("isolation_level", "pool", "server_side_binding", "cursor_factory", "prepare_threshold"),
    *("context", "client_encoding", "application_name", "autocommit", "init_command", "sql_mode"),
    *("charset", "collation", "use_unicode", "local_infile", "compress"),
    *("read_timeout", "write_timeout", "multi_statements", "conv", "cursorclass"),
}
_MYSQL_OPTIONS = {
    *("read_default_file", "read_default_group", "unix_socket", "connect_timeout", "ssl_mode"),
    *("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher", "ssl_check_hostname"),
}


def project_settings() -> Settings:
    changes: dict[str, object] = {}
    if (alias := getattr(settings, "DECISION_DATABASE", None)) is not None:
        if alias not in list(connections):
            advice = suggestion(str(alias), list(connections))
            raise ConfigError(f"settings.DECISION_DATABASE: should be a key of DATABASES; {advice}")
        vendor = connections[alias].vendor
        changes["database_url"] = database_url(vendor, connections.settings[alias])
        if vendor == "sqlite":
            changes["shared_database"] = False
    return settings_from(getattr(settings, "DECISION", None), "settings.DECISION", **changes)


def store_alias() -> str:
    """The database whose transactions an outcome may join, under `shared-database`."""
    return getattr(settings, "DECISION_DATABASE", None) or str(DEFAULT_DB_ALIAS)


def database_url(vendor: str, entry: Mapping[str, Any]) -> str:
    """The store's URL for an entry of `DATABASES`."""
    name = str(entry["NAME"] or "")
    if vendor == "sqlite":
        # In the project's own file, the layer's writes would lock the project's out.
        in_memory = name in ("", ":memory:") or "mode=memory" in name
        file = Path(name.removeprefix("file:").partition("?")[0])
        path = None if in_memory else str(file.with_suffix(".decision.db"))
        return URL.create("sqlite", database=path).render_as_string()
    if vendor not in ("postgresql", "mysql"):
        raise _unfit(f"it is {vendor}, and the store needs PostgreSQL, MySQL or SQLite")
    options = {k: v for k, v in entry["OPTIONS"].items() if k not in _SESSION_OPTIONS}
    if vendor == "mysql":
        options = _for_mysql(options)
    host, port = entry["HOST"] or None, entry["PORT"] or None
    if host and "," in host and vendor == "postgresql":
        ports = str(port or 5432)
        every = ports if "," in ports else ",".join([ports] * (host.count(",") + 1))
        options, host, port = options | {"host": host, "port": every}, None, None
    elif host and host.startswith("/"):
        options["host" if vendor == "postgresql" else "unix_socket"], host = host, None
    return URL.create(
        vendor,
        entry["USER"] or "",
        entry["PASSWORD"] or None,
        host,
        int(port) if port else None,
        name or None,
        {key: str(value) for key, value in options.items() if value is not None},
    ).render_as_string(hide_password=False)


def _for_mysql(options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(options.get("ssl"), Mapping):
        options |= {f"ssl_{key}": value for key, value in options.pop("ssl").items()}
    # Leaving out one such as `auth_plugin` could give a weaker connection than the project's.
    if unknown := sorted(options.keys() - _MYSQL_OPTIONS):
        raise _unfit(f"the store's driver, PyMySQL, cannot be given its option {unknown[0]!r}")
    return options


def _unfit(why: str) -> ConfigError:
    return ConfigError(
        f"settings.DECISION_DATABASE: {why}; remove this setting, and give DECISION a database-url"
    )
