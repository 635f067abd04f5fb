"""Reads a database URL as hosts have it, whichever driver or framework it was written for."""

import os
import re
from collections.abc import Mapping
from typing import Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from decision.core.errors import ConfigError

_DRIVERS = {
    **dict.fromkeys(["sqlite", "sqlite3", "spatialite"], "sqlite"),
    **dict.fromkeys(
        ["postgresql", "postgres", "postgis", "pgsql", "psql", "timescale", "timescaledb"],
        "postgresql+psycopg",
    ),
    **dict.fromkeys(["mysql", "mysql2", "mysqlgis", "mariadb"], "mysql+pymysql"),
}
_PARTS = re.compile(r"(?:jdbc:)?(\w+)[\w+-]*://(?:([^:/]*(?::[^@]*)?@)?([^/?]*))(.*)", re.DOTALL)
_AT_IN_PASSWORD = re.compile(r"://[^:/]*:[^@]*@([^?]*|[^=]*)@")
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::(\d*))?")

# Keys are compared without letter case, hyphens and underscores.
_NOT_FOR_US = {
    # The host's pool and its limits. The layer has its own.
    *("pool", "poolsize", "pooltimeout", "connectionlimit", "connmaxage", "connhealthchecks"),
    *("minsize", "maxsize", "timeout", "commandtimeout", "sockettimeout", "reconnect", "supa"),
    *("statementcachesize", "preparedstatementcachesize", "preparethreshold", "autocommit"),
    # Ids may be in any script, so text always travels as UTF-8.
    *("charset", "collation", "encoding", "clientencoding", "characterencoding", "useunicode"),
    *("parsetime", "servertimezone"),
}
_RENAMED = {
    "assumerole": "assume_role",
    **dict.fromkeys(["schema", "currentschema", "searchpath"], "schema"),
}
_MYSQL_RENAMED = {
    "socket": "unix_socket",
    **{f"ssl{part}": f"ssl_{part}" for part in ("ca", "capath", "cert", "key", "cipher")},
}
_TLS_KEYS = ("sslmode", "ssl", "usessl", "sslaccept")
_TLS_MODES = {
    spelling: mode
    for mode, spellings in {
        "disable": "disable disabled false 0 off",
        "allow": "allow",
        "prefer": "prefer preferred",
        "require": "require required true 1 on acceptinvalidcerts",
        "verify-ca": "verifyca",
        "verify-full": 'verifyfull verifyidentity strict {"rejectunauthorized":true}',
    }.items()
    for spelling in spellings.split()
}


def parse_url(text: str, folder: str = "") -> URL:
    """The URL with our driver and its options, and a SQLite path that survives a change of folder.

    `sslmode` has libpq's values on every server. No error repeats the text, or its password.
    """
    parts = _PARTS.fullmatch(text.strip())
    driver = parts and _DRIVERS.get(parts[1].lower())
    if not (parts and driver):
        raise _malformed()
    _, login, hosts, rest = parts.groups("")
    if driver != "sqlite" and _AT_IN_PASSWORD.search(text):
        # The rest of the password would be shown as the host's name.
        raise ConfigError("database-url: write an @ in the password as %40")
    several = driver != "sqlite" and "," in hosts
    try:
        url = make_url(f"{driver}://{login}{'' if several else hosts}{rest}")
    except (ArgumentError, ValueError):
        raise _malformed() from None
    if driver == "sqlite":
        if in_memory(url):
            return url
        return url.set(database=os.path.abspath(os.path.join(folder, str(url.database))))
    is_mysql = url.get_backend_name() == "mysql"
    options = _options(url.query, _MYSQL_RENAMED if is_mysql else _RENAMED)
    if several:
        if is_mysql:
            raise ConfigError("database-url: PyMySQL takes one host; name the primary, or a proxy")
        options |= _several_hosts(hosts)
    if not is_mysql and "," in ",".join(url.set(query=options).normalized_query.get("host", ())):
        options.setdefault("target_session_attrs", "read-write")
    return url.set(query=options)


def in_memory(url: URL) -> bool:
    return url.drivername == "sqlite" and url.database in (None, "", ":memory:")


def shown(url: URL) -> str:
    """For messages: with no password and no option."""
    if url.drivername == "sqlite":
        return f"sqlite:///{url.database or ':memory:'}"
    hosts = ",".join(url.normalized_query.get("host", ()))
    host = hosts if "," in hosts else url.host
    return url.set(drivername=url.get_backend_name(), host=host, query={}).render_as_string()


def _options(given: Mapping[str, Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    options, modes = {}, []
    for name, value in given.items():
        key = _squeezed(name)
        if key in _TLS_KEYS:
            if (mode := _TLS_MODES.get(_squeezed(str(value)))) is None:
                raise ConfigError(
                    f"database-url: {name} should be disable, prefer, require, verify-ca or "
                    "verify-full"
                )
            modes.append((_TLS_KEYS.index(key), mode))
        elif key not in _NOT_FOR_US:
            options[renamed.get(key, name)] = value
    return options | ({"sslmode": min(modes)[1]} if modes else {})


def _several_hosts(text: str) -> dict[str, str]:
    found = [match for one in text.split(",") if (match := _HOST.fullmatch(one))]
    if len(found) <= text.count(","):
        raise _malformed()
    return {
        "host": ",".join(one[1] or one[2] for one in found),
        "port": ",".join(one[3] or "5432" for one in found),
    }


def _squeezed(text: str) -> str:
    return re.sub(r"[-_ ]", "", text).lower()


def _malformed() -> ConfigError:
    return ConfigError(
        "database-url: should look like sqlite:///decision.db, "
        "postgresql://user@host/name or mysql://user@host/name"
    )
