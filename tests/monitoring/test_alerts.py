import json
import re
import subprocess
from pathlib import Path

import pytest

from decision.core.vocabulary import FAULTS
from decision.runtime.setup.config import read_yaml
from tests.support.needs import ROOT, program

RULES = ROOT / "config" / "prometheus-alerts.yaml"


def calls(mode, reason, values):
    labels = f'job="app", scenario="S", provider="p", mode="{mode}", reason="{reason}"'
    return f"decision_total{{{labels}}}", values


def failures(stage, values):
    return f'decision_failure_total{{job="app", scenario="S", stage="{stage}"}}', values


def depth(values):
    return 'decision_queue_depth{job="app", instance="a"}', values


def each_minute(n):
    return f"0+{n}x90"


ACTIVE, SHADOW = (calls(mode, "PROPOSED", each_minute(100)) for mode in ("ACTIVE", "SHADOW"))
ONCE_AT_60 = "0x59 1x30"
ROLLED_BACK_AT_60 = [
    calls("ACTIVE", "PROPOSED", "0+100x60 6000x30"),
    calls("SHADOW", "PROPOSED", "0x60 100+100x30"),
]

# Series with a sample each minute; the one alert that they raise, if any; and when it fires.
FIRING = [
    *(([ACTIVE, calls("ACTIVE", r, each_minute(6))], "ActiveFailing", 9) for r in sorted(FAULTS)),
    *(([SHADOW, calls("SHADOW", r, each_minute(30))], "ShadowFailing", 19) for r in sorted(FAULTS)),
    ([calls("ACTIVE", "STORE_FAILED", each_minute(6))], "ActiveFailing", 9),
    (ROLLED_BACK_AT_60, "LeftActive", 71),
    ([failures("store", each_minute(1))], "StoreFailing", 7),
    ([SHADOW, calls("SHADOW", "DROPPED", each_minute(2))], "CallsSkipped", 13),
    ([ACTIVE, calls("ACTIVE", "INVALID_REQUEST", each_minute(2))], "CallsSkipped", 13),
    ([failures("outcome", ONCE_AT_60)], "OutcomesOrLabelsFailing", 61),
    ([failures("label", ONCE_AT_60)], "OutcomesOrLabelsFailing", 61),
    ([calls("SHADOW", "BUDGET_DENIED", each_minute(1))], "BudgetDenied", 13),
    ([depth("3000x90")], "Backlog", 11),
]
QUIET = {
    "healthy": [ACTIVE, SHADOW, depth("50x90"), failures("store", "0x90")],
    "few faults": [
        *(ACTIVE, calls("ACTIVE", "TIMEOUT", each_minute(4))),
        *(SHADOW, calls("SHADOW", "TIMEOUT", each_minute(20))),
        calls("SHADOW", "DROPPED", each_minute(1)),
    ],
    "declines and sampling": [
        calls(mode, reason, each_minute(100))
        for mode in ("ACTIVE", "SHADOW")
        for reason in ("ABSTAIN", "BASELINE", "GUARD", "LOW_CONFIDENCE", "SAMPLED_OUT")
    ],
    "one failure in a quiet hour": [calls("ACTIVE", "TIMEOUT", ONCE_AT_60)],
    "a short outage": [failures("store", "0x59 100 200x29"), depth("0x59 4000x4 0x25")],
    "a restart": [calls("ACTIVE", "PROPOSED", "0+100x60 0+100x29"), SHADOW],
    "traffic that ends": [calls(m, "PROPOSED", "0+100x60 6000x30") for m in ("ACTIVE", "SHADOW")],
    "a small rollout with a lull": [SHADOW, calls("ACTIVE", "PROPOSED", "0+1x60 60x30")],
}


def promtool(cases):
    """Each case is series, and what queries must give at which minute."""
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series],
            "promql_expr_test": [
                {"expr": query, "eval_time": f"{minute}m", "exp_samples": samples}
                for query, minute, samples in checks
            ],
        }
        for series, checks in cases
    ]
    Path("cases.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    command = [program("promtool"), "test", "rules", "cases.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_on_its_fault_and_no_other_does():
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    promtool(
        (series, [(firing, minute, [{"labels": f'{{alertname="Decision{name}"}}', "value": 1}])])
        for series, name, minute in FIRING
    )
    [group] = read_yaml(RULES)["groups"]
    names = {rule["alert"] for rule in group["rules"]}
    assert {f"Decision{name}" for _, name, _ in FIRING} == names
    assert (
        set(re.findall(r"`(Decision\w+)` \|", (ROOT / "docs/reference/monitoring.md").read_text()))
        == names
    )


@pytest.mark.parametrize("name", QUIET)
def test_no_alert_ever_fires_on(name):
    promtool([(QUIET[name], [('count_over_time(ALERTS{alertstate="firing"}[90m])', 88, [])])])
