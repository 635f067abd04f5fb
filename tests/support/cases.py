"""A desk that captures its tickets, and a look into every table."""

from sqlalchemy import MetaData, select

from tests.support.layers import TEAM


def by_word(request):
    return "tech" if "crash" in request.evidence else None


def desk(make_layer, capture=True, *, name="S", scenario=None, **settings):
    """The legacy code says billing, and the rule says tech for a crash."""
    layer = make_layer(capture=capture, **settings)
    declared = layer.scenario(name, TEAM, **{"rule": by_word} | (scenario or {}))

    @declared.wrap(evidence="text", subject="ticket", workspace="tenant", unit="customer")
    def route(ticket, text, amount=1, tenant=None, customer=None):
        return "billing"

    return layer, route


def stored_cases(layer, name="S", **options):
    assert layer.flush()
    return list(layer.cases(name, **options))


def tables_with(db, *words):
    """The names of the tables that hold any of the words, in any column."""
    found = MetaData()
    with db.read() as connection:
        found.reflect(connection)
        return {
            table.name
            for table in found.tables.values()
            for row in connection.execute(select(table))
            if any(word in str(cell) for cell in row for word in words)
        }
