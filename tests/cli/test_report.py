from click.testing import CliRunner

from decision.cli.main import main
from tests.support.layers import TEAM


def test_a_long_segment_is_not_broken_mid_word_at_80_columns(make_layer):
    layer = make_layer(segments=["customer_tier"])
    scenario = layer.scenario("S", TEAM, rule=lambda request: "tech")
    scenario.decide("billing", facts={"customer_tier": "enterprise_annual"})
    assert layer.flush()
    result = CliRunner(env={"COLUMNS": "80"}).invoke(main, ["report", "S"])
    [line] = [line for line in result.output.splitlines() if "customer_tier=" in line]
    assert {"customer_tier=enterprise_annual", "INSUFFICIENT"} <= set(line.split())
