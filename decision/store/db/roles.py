"""A PostgreSQL connection's role and schema, also behind a pooler.

In transaction mode, a pooler would hand a session's settings to other clients, and not to us.
"""

from functools import cache
from typing import Any


def assume(connection: Any, role: str | None, schemas: str | None, *, pooled: bool) -> None:
    from psycopg.sql import Identifier

    def quoted(*names: str) -> str:
        return ", ".join(Identifier(name).as_string(connection) for name in names)

    settings = [f"ROLE {quoted(role)}"] if role else []
    if schemas:
        settings.append(f"search_path TO {quoted(*map(str.strip, schemas.split(',')))}")
    if settings and pooled:
        connection.cursor_factory = _cursor_with("; ".join(f"SET LOCAL {s}" for s in settings))
    elif settings:
        connection.execute("; ".join(f"SET {one}" for one in settings))


@cache
def _cursor_with(settings: str) -> Any:
    import psycopg

    class Cursor(psycopg.Cursor[Any]):
        def execute(self, query: Any, *args: Any, **kwargs: Any) -> Any:
            connection = self.connection
            if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                return super().execute(query, *args, **kwargs)
            other = psycopg.Cursor(connection)
            if isinstance(query, str) and query.startswith("BEGIN"):
                super().execute(query)
                other.execute(settings)
                return self
            try:
                other.execute(f"BEGIN; {settings}")
                return super().execute(query, *args, **kwargs)
            finally:
                if not connection.closed:
                    connection.commit()  # After an error, that is a rollback.

    return Cursor
