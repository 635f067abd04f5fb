from tests.support.cases import stored_cases, tables_with
from tests.support.layers import stored_records
from tests.support.needs import eventually

SHOP = """
layer = new_layer(capture=True)
scenario = layer.scenario("S", WAY, rule=lambda request: "new")
"""


def test_a_batch_that_is_with_the_broker_is_erased_and_still_counts(in_celery, broker):
    shop = in_celery(SHOP)
    for name in ("alice", "bob"):
        shop.scenario.decide("old", subject=name, evidence=name, refs={"order": name})
    db = shop.layer.database
    assert shop.layer.ready()
    eventually(lambda: tables_with(db, "bob") == {"decision_sent"}, timeout=120)

    assert shop.layer.erase(subject="alice").other == 1
    assert not tables_with(db, "alice")

    broker.start_worker()
    assert shop.layer.flush(120)
    eventually(lambda: not tables_with(db, "alice"), timeout=120)
    assert [one.subject for one in stored_records(shop.layer)] == [None, "bob"]
    assert [one.evidence for one in stored_cases(shop.layer)] == ["bob"]
