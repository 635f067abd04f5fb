import logging

import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry, generate_latest
from sqlalchemy import select

from decision import Decline, Proposal, Reason, Usage
from decision.cli.main import main
from decision.store.tables import metadata
from tests.support.layers import TEAM, raiser, stored_records

MARKER = "zq-marker"
PROSE = f"my card is {MARKER}"


class Live:
    def __repr__(self):
        return MARKER


async def async_failure(request):
    raise ValueError(MARKER)


HOOKS = [
    {"rule": lambda request: "tech"},
    {"rule": raiser(ValueError(MARKER))},
    {"rule": async_failure},
    {"rule": lambda request: MARKER},
    {"rule": lambda request: Proposal(MARKER, MARKER)},
    {"rule": lambda r: Proposal("tech", 1, probabilities={MARKER: 1}, usage=Usage(model=PROSE))},
    {"rule": lambda request: Decline(Reason.ABSTAIN, PROSE)},
    {"guard": raiser(ValueError(MARKER))},
    {"guard": lambda request: MARKER},
    {"override": raiser(ValueError(MARKER))},
    {"override": lambda request, value: MARKER},
]


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
def test_a_marker_reaches_no_row_log_line_metric_or_export(
    make_layer, database_url, caplog, capfd, mode
):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, logger="sqlalchemy")
    registry = CollectorRegistry()
    layer = make_layer(mode=mode, database_url=database_url, registry=registry, segments=["note"])
    facts = {"name": MARKER, MARKER: [MARKER], "note": PROSE}
    outputs = []
    for index, hooks in enumerate(HOOKS):
        scenario = layer.scenario(f"S{index}", TEAM, **hooks)
        scenario.decide("billing", facts=facts, evidence=MARKER).applied(value=PROSE)
        scenario.decide(MARKER)
        scenario.decide("billing", facts={MARKER: Live()})
        scenario.decide("billing", subject=Live(), evidence=MARKER * 9000)
        scenario.wrap(facts=raiser(KeyError(MARKER)))(lambda text: "billing")(MARKER)
        assert len(stored_records(layer, scenario.name)) == 1
        for command in ("export", "report"):
            result = CliRunner().invoke(
                main, [command, scenario.name, "--database-url", database_url]
            )
            assert result.exit_code == 0
            outputs.append(result.output)
    with layer.database.read() as connection:
        outputs += [str(connection.execute(select(t)).all()) for t in metadata.tables.values()]
    layer.close()
    outputs += [caplog.text, generate_latest(registry).decode(), *capfd.readouterr()]
    assert [output for output in outputs if MARKER in output] == []


def test_only_listed_facts_are_stored_and_only_as_short_codes(make_layer):
    layer = make_layer(segments=["plan", "seats", "trial", "note", "absent"])
    facts = {"plan": "pro", "seats": 3, "trial": False, "note": PROSE, "name": MARKER}
    layer.scenario("S", TEAM).decide("billing", facts=facts)
    [record] = stored_records(layer)
    assert record.segments == {"plan": "pro", "seats": "3", "trial": "false", "note": "(other)"}


def test_a_segment_with_endless_values_keeps_the_first_hundred(make_layer):
    layer = make_layer(segments=["amount"])
    scenario = layer.scenario("S", TEAM)
    for amount in range(150):
        scenario.decide("billing", facts={"amount": amount})
    assert len({record.segments["amount"] for record in stored_records(layer)}) == 101
