"""Django settings for the tests' databases."""

from sqlalchemy import make_url

PATIENT = {"timeout-ms": 10_000, "store-timeout-ms": 20_000}


def entry_for(database_url, **more):
    """An entry of `DATABASES`."""
    url = make_url(database_url)
    if url.get_backend_name() == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database, **more}
    return {
        "ENGINE": f"django.db.backends.{url.get_backend_name()}",
        "NAME": url.database,
        "USER": url.username,
        "PASSWORD": url.password or "",
        "HOST": url.host,
        "PORT": url.port,
        **more,
    }
