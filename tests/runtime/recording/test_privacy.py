import logging

import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry, generate_latest
from sqlalchemy import select

from decision import Choice, Decline, InputError, Proposal, Reason, Usage
from decision.cli.main import main
from decision.store.tables import metadata
from tests.support.layers import TEAM, raiser, stored_records

MARKER = "zq-marker"
PROSE = f"my card is {MARKER}"


class Live:
    __enter__ = None  # A resource, which is never copied.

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


PERSONAL = [
    *("jane.doe@example.com", "JANE@EXAMPLE.COM", "AGENT:jane@example.com", "@jane_doe"),
    *("+14155550123", "415-555-0123", "123-45-6789", "4111111111111111", "1984-03-27"),
    *("192.0.2.17", "2001:db8::7", "https://example.com/u/jane", "我的银行卡丢了请帮我冻结"),
]
UUID = "12345678-1234-4234-8234-123456789012"


def stored_with(make_layer, word):
    """The word as an outcome's value, a decline's detail, a segment and a model's name."""
    layer = make_layer(segments=["kind"])
    declining = Decline(Reason.ABSTAIN, word, usage=Usage(model=word))
    scenario = layer.scenario("S", TEAM, rule=lambda request: declining)
    scenario.decide("billing", facts={"kind": word}).applied(value=word)
    [record] = stored_records(layer)
    return record.outcome_value, record.detail, record.segments["kind"], record.model


@pytest.mark.parametrize("word", PERSONAL)
def test_what_may_be_a_persons_data_does_not_pass_as_a_code(make_layer, word):
    assert stored_with(make_layer, word) == ("INVALID_VALUE", None, "(other)", None)
    with pytest.raises(InputError):
        make_layer().scenario("OPEN", Choice("Who?", ["LOCAL"], open=True)).label(word, subject=1)


@pytest.mark.parametrize("word", ["Jane", "jane.doe", "Jane_Doe", "张伟"])
def test_a_name_is_stored_only_from_a_listed_fact(make_layer, word):
    assert stored_with(make_layer, word)[:3] == ("INVALID_VALUE", None, word)


@pytest.mark.parametrize(
    "word", ["STALE_ATTEMPT", f"AGENT:{UUID}", "AGENT:123456789012345678", "timed-out", "HTTP_503"]
)
def test_a_programs_own_codes_are_stored(make_layer, word):
    assert stored_with(make_layer, word) == (word,) * 4


@pytest.mark.parametrize(
    "name",
    [
        *("gpt-4o-2024-08-06", "claude-3-5-sonnet@20240620", "ft:gpt-4o-mini:acme::9AbCd123"),
        *("@cf/meta/llama-3.1-8b-instruct", "us.anthropic.claude-3-5-haiku-20241022-v1:0"),
        *("Qwen/Qwen3-235B-A22B-2507", "ep-20240604012345-abcde", "qwen2.5:7b", "qwen@q4_k_m"),
    ],
)
def test_vendors_model_names_are_stored(make_layer, name):
    assert stored_with(make_layer, name)[3] == name


@pytest.mark.parametrize("code", [UUID, "4155550", "AGENT:agent-12345678", "München"])
def test_an_open_question_takes_an_id_as_a_label(code):
    assert Choice("Who?", ["LOCAL"], open=True).accept_label(code) == code
