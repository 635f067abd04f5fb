"""The dashboard's sessions that were signed out of. In the store, so every process knows them."""

from sqlalchemy import delete, select

from decision.store.db.database import Database
from decision.store.db.statements import insert_ignoring
from decision.store.tables import ended_session


def end_session(db: Database, id_: str, until_us: int, now_us: int) -> None:
    with db.write() as connection:
        connection.execute(delete(ended_session).where(ended_session.c.until_us < now_us))
        row = {"id": id_, "until_us": until_us}
        connection.execute(insert_ignoring(connection, ended_session), row)


def has_ended(db: Database, id_: str) -> bool:
    return bool(db.column(select(ended_session.c.id).where(ended_session.c.id == id_)))
