import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from decision import ConfigError
from decision.testing import Sandbox
from tests.support.hosts import environment
from tests.support.layers import TEAM, stored_reasons, stored_records
from tests.support.needs import eventually
from tests.support.workers import evaluators, notes, one_batch

SHOP = """
import sys
leaked = []

def rule(request):
    Path("last").write_text(f"{os.getpid()} {os.nice(0)}")
    Path("modules").write_text(" ".join(sys.modules))
    match request.subject:
        case "spins":
            while True:
                pass
        case "holds the GIL":
            ctypes.PyDLL(None).sleep(600)
        case "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exits":
            os._exit(7)
        case "leaks":
            while True:
                leaked.append(b"x" * 5_000_000)
                time.sleep(0.01 if len(leaked) < 20 else 60)
        case "waits":
            wait_for("go")
    return "new"

layer = new_layer()
scenario = layer.scenario("S", WAY, rule=rule)
"""


def decide(shop, *subjects):
    for subject in subjects:
        assert shop.scenario.decide("old", subject=subject).value == "old"


def outcomes(shop):
    assert shop.layer.flush(200)
    return {one.subject: (one.reason, one.detail) for one in stored_records(shop.layer)}


def test_a_child_runs_at_low_priority_and_ends_with_the_layer(in_children):
    shop = in_children(SHOP)
    decide(shop, "a")
    assert outcomes(shop) == {"a": ("PROPOSED", None)}
    pid, nice = map(int, Path("last").read_text().split())
    assert evaluators() == [pid] and nice == min(os.nice(0) + 10, 19)
    assert "sqlalchemy" not in Path("modules").read_text().split()  # A third of its memory.
    shop.layer.close()
    assert not Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize(
    ("fault", "outcome", "why"),
    [
        ("spins", ("TIMEOUT", None), "ran on after timeout-ms"),
        ("holds the GIL", ("TIMEOUT", None), "stopped answering"),
        ("crashes", ("PROVIDER_ERROR", "CRASHED"), "crashed with signal 9"),
        ("exits", ("PROVIDER_ERROR", "CRASHED"), "crashed with exit code 7"),
        ("leaks", ("PROVIDER_ERROR", "OUT_OF_MEMORY"), "grew by more than process-megabytes"),
    ],
)
def test_a_child_that_fails_is_replaced_and_only_that_call_is_blamed(
    in_children, fault, outcome, why
):
    timeout_ms = 500 if outcome[0] == "TIMEOUT" else 60_000
    shop = in_children(
        SHOP, timeout_ms=timeout_ms, process_megabytes=50, processes=1, provider_threads=1
    )
    decide(shop, "before", fault, "after")
    well = ("PROPOSED", None)
    assert outcomes(shop) == {"before": well, fault: outcome, "after": well}
    assert notes(shop.layer) == {("child_replaced", why): 1}
    assert evaluators() == [int(Path("last").read_text().split()[0])]


def test_a_child_that_is_killed_while_idle_costs_no_call(in_children):
    shop = in_children(SHOP)
    decide(shop, "a")
    assert shop.layer.flush(200)
    os.kill(*evaluators(), signal.SIGKILL)
    eventually(lambda: not evaluators())
    decide(shop, "b")
    assert outcomes(shop) == dict.fromkeys("ab", ("PROPOSED", None))


def test_a_flush_waits_for_the_child_and_a_kill_ends_it(in_children):
    shop = in_children(SHOP)
    decide(shop, "waits", "behind it")
    eventually(Path("go.awaited").exists, timeout=200)
    assert not shop.layer.flush(0.1)
    shop.scenario.kill(reason="test")
    assert stored_reasons(shop.layer) == {"DROPPED": 2}
    eventually(lambda: not evaluators())
    shop.scenario.resume(reason="test")
    decide(shop, "again")
    assert outcomes(shop) == {"again": ("PROPOSED", None)}


def test_a_child_never_records_code_that_was_deployed_since(in_children):
    shop = in_children(SHOP)
    Path("shop.py").write_text(Path("shop.py").read_text().replace('return "new"', "return None"))
    decide(shop, "a", "b")
    assert outcomes(shop) == {} and stored_reasons(shop.layer) == {"DROPPED": 2}
    [(kind, why)] = notes(shop.layer)
    assert kind == "child_failed" and "other code" in why


def test_an_import_that_fails_in_the_child_is_told_by_its_place_alone(in_children):
    shop = in_children(SHOP + f"\nif os.getpid() != {os.getpid()}: raise KeyError('secret')")
    decide(shop, "a")
    assert outcomes(shop) == {}
    [(_, why)] = notes(shop.layer)
    assert why.startswith("KeyError at shop.py:")


def test_calls_that_wait_share_a_child_and_its_threads(in_children):
    shop = in_children(
        """
        import threading
        together = threading.Barrier(3)

        def rule(request):
            time.sleep(0.2) if request.subject == "first" else together.wait(50)
            return "new"

        layer = new_layer(provider_threads=3, processes=1)
        scenario = layer.scenario("S", WAY, rule=rule)
        """
    )
    with one_batch(shop.layer):
        decide(shop, "first", "a", "b", "c")
    assert set(outcomes(shop).values()) == {("PROPOSED", None)}


def test_the_class_of_an_argument_is_imported_where_the_child_lacks_it(in_children):
    Path("money.py").write_text("class Money:\n    def way(self):\n        return 'new'\n")
    shop = in_children(
        """
        layer = new_layer()
        scenario = layer.scenario("S", WAY, rule=lambda request: request.facts["sum"].way())
        """
    )
    import money

    shop.scenario.decide("old", facts={"sum": money.Money()}, subject="a")
    assert outcomes(shop) == {"a": ("PROPOSED", None)}


def test_more_calls_than_the_children_can_take_are_sampled_and_all_counted(in_children):
    shop = in_children(
        """
        def rule(request):
            time.sleep(0 if os.path.exists("hurry") else 0.03)
            return "new"

        layer = new_layer(provider_threads=1)
        scenario = layer.scenario("S", WAY, rule=rule)
        """
    )
    reasons = []

    def is_sampling():
        reasons.extend(shop.scenario.decide("old").reason for _ in range(5))
        return "SAMPLED_OUT" in reasons and len(evaluators()) == 2

    eventually(is_sampling, timeout=200)
    Path("hurry").touch()
    assert shop.layer.flush(200)
    counts = stored_reasons(shop.layer)
    assert set(counts) == {"PROPOSED", "SAMPLED_OUT"} and counts.total() == len(reasons)
    eventually(lambda: ("children_behind", "processes") in notes(shop.layer))


def test_no_child_is_started_in_off_in_active_or_in_a_sandbox(in_children):
    shop = in_children(SHOP + 'off = new_layer(mode="OFF").scenario("S", WAY, rule=rule)')
    shop.off.decide("old")
    with Sandbox():
        decide(shop, "a")
        assert len(stored_records(shop.layer)) == 1
    shop.scenario.rollout(100, reason="test", force=True)
    assert shop.layer.ready(60) and shop.scenario.decide("old").value == "new"
    assert shop.layer.flush() and not evaluators()
    shop.off.layer.close()


def test_a_scenario_that_no_import_declares_is_refused_with_the_fix(make_layer):
    with pytest.raises(ConfigError, match="at the top level of a module"):
        make_layer(evaluate_in="process").scenario("S", TEAM)


def test_an_inline_candidate_cannot_leave_the_callers_thread(in_children):
    with pytest.raises(ConfigError, match=r"inline=True.*evaluate-in: thread"):
        in_children("new_layer().compare(lambda: 1, name='S', inline=True)(lambda: 1)")


def test_a_child_stores_the_stake(in_children):
    shop = in_children(SHOP, costs={"new": {"old": 3}}, stake={"fact": "amount", "max": 100})
    shop.scenario.label("new", id=shop.scenario.decide("old", facts={"amount": 70}).id)
    assert shop.layer.flush(200)
    assert shop.layer.report("S").gain.estimate == pytest.approx(210)


def test_a_module_that_was_imported_in_a_sandbox_has_children_afterwards(in_children):
    with Sandbox():
        shop = in_children(SHOP)
    decide(shop, "a")
    assert outcomes(shop) == {"a": ("PROPOSED", None)} and evaluators()


@pytest.mark.parametrize("command", ["doctor shop", "backtest shop:route"])
def test_commands_that_import_the_hosts_code_take_it(in_children, store_url, command):
    code = SHOP + "@scenario.wrap(evidence='text')\ndef route(text):\n    return 'old'"
    shop = in_children(code, capture=True)
    shop.route("a")
    assert shop.layer.flush(200)
    words = [sys.executable, "-m", "decision", *command.split()]
    done = subprocess.run(words, env=environment(store_url), text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
