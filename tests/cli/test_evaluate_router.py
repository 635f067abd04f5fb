import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from decision.agents.router.evaluation import Case, contains_expected, read_cases
from decision.cli.main import main
from examples.agent_backend.simulated import simulated_models
from tests.support.needs import ROOT
from tests.support.openai_mock import MockServer, completion, failure, usage
from tests.support.routes import ECONOMY_WORST, STRONG_WORST, routes

ALWAYS_ECONOMY = {"type": "rule", "rules": [{"when": "True", "then": "economy"}]}
TASKS = "goal,expected,simple,local,enough_information\neasy,42,yes,yes,yes\nhard,42,,yes,yes\n"


def models(body):
    """The small model fails at a hard task. A call costs 120 micros on it, 1,200 on the large."""
    wrong = body["model"] == "small-1" and body["messages"][0]["content"] == "hard"
    return completion("It is 142." if wrong else "It is 42.", usage=usage(100, 10))


@pytest.fixture
def server():
    with MockServer(models) as mock:
        Path("routes.yaml").write_text(json.dumps(routes(mock.base_url)))
        configure(ALWAYS_ECONOMY)
        Path("tasks.csv").write_text(TASKS)
        yield mock


def configure(provider):
    policy = {"provider": "judge", "timeout-ms": 30_000, "store-timeout-ms": 30_000}
    config = {"mode": "OFF", "scenario-policies": {"MODEL_ROUTING": policy}}
    Path("decision.yaml").write_text(json.dumps(config | {"providers": {"judge": provider}}))


def invoke(*flags, tasks="tasks.csv"):
    usual = ["--routes", "routes.yaml", "--config", "decision.yaml", "--max-usd", "1"]
    return CliRunner().invoke(main, ["evaluate-router", str(tasks), *usual, *map(str, flags)])


def evaluated(*flags, **options):
    result = invoke("--json", *flags, **options)
    assert result.exit_code == 0, result.stderr or repr(result.exception)
    return json.loads(result.stdout)


def test_each_arm_reports_its_successes_and_what_one_cost(server):
    result = evaluated()
    assert {
        arm: (each["successes"], each["calls"], each["escalations"], each["micros_per_success"])
        for arm, each in result["arms"].items()
    } == {
        "economy": (1, {"small": 4}, 0, 480),
        "strong": (2, {"large": 2}, 0, 1200),
        "rules": (2, {"small": 1, "large": 1}, 0, 660),
        "provider": (2, {"small": 3, "large": 1}, 1, 780),
    }
    assert (result["total_micros"], result["simulated"]) == (480 + 2400 + 1320 + 1560, False)
    assert not list(Path().glob("*.db"))


def test_the_arms_take_turns_to_go_first(server):
    header, easy, _ = TASKS.splitlines(keepends=True)
    Path("tasks.csv").write_text(header + easy * 4)
    evaluated()
    sent = [body["model"] for body in server.bodies]
    assert [sent[start : start + 4].index("large-1") for start in (0, 4, 8, 12)] == [1, 0, 3, 2]


def test_a_pending_cost_is_part_of_the_cost_per_success_and_stays_in_a_named_store(server):
    server.queue(failure(500))
    url = "sqlite:///kept.db"
    economy = evaluated("--database-url", url)["arms"]["economy"]
    assert (economy["pending_micros"], economy["errors"]) == (ECONOMY_WORST, {"UPSTREAM_ERROR": 1})
    assert economy["micros_per_success"] == 480 + ECONOMY_WORST
    pending = CliRunner().invoke(main, ["budget", "pending", "--database-url", url, "--json"])
    assert "UPSTREAM_ERROR" in pending.stdout


def test_a_paid_providers_own_cost_is_charged_to_its_arm(server):
    with MockServer(completion("A", top={"A": 0.99, "B": 0.01}, usage=usage(7, 1))) as judge:
        endpoint = {"type": "llm", "base-url": judge.base_url, "model": "m", "send": ["evidence"]}
        configure(endpoint | {"price": {"input": 1, "output": 1}, "budget": "unlimited"})
        arm = evaluated()["arms"]["provider"]
    assert (arm["spent_micros"], arm["reasons"]) == (1560 + 2 * 8, {"PROPOSED": 2})


def test_it_stops_before_a_call_that_could_pass_the_limit_and_compares_whole_tasks(server):
    result = evaluated("--max-usd", (STRONG_WORST + 1600) / 1e6)
    assert (result["tasks"], result["tasks_left_out"]) == (1, 1)
    assert {arm["tasks"] for arm in result["arms"].values()} == {1}


@pytest.mark.parametrize(
    ("expected", "reply", "passes"),
    [
        ("42", "It is 42.", True),
        ("42.0", "50-42", True),
        ("4.2E+01", "It is 42", True),
        ("1042", "It is 1,042", True),
        ("42", "3.42, 42.5, -42 or 1,042", False),
        ("Paris", "In PARIS.", True),
        ("Paris", "A comparison", False),
    ],
)
def test_the_expected_answer_must_be_there_whole(expected, reply, passes):
    assert contains_expected(Case("1", "goal", expected), reply) is passes


def test_a_verifier_that_fails_is_named_in_one_line(server):
    result = invoke("--verify", "os:getcwd")
    assert result.exit_code == 2
    assert "the verifier failed on task 2: TypeError" in result.stderr


def test_a_verifier_of_ones_own_needs_no_expected_column(server):
    Path("own_checks.py").write_text("def check(case, reply):\n    return '142' in reply\n")
    Path("tasks.jsonl").write_text('{"goal": "hard"}\n')
    arms = evaluated("--verify", "own_checks:check", tasks="tasks.jsonl")["arms"]
    assert (arms["economy"]["successes"], arms["strong"]["micros_per_success"]) == (1, None)


@pytest.mark.parametrize(
    ("tasks", "flags", "cause"),
    [
        ("goal\neasy\n", [], "no column named expected"),
        ("goal,expected\n", [], "holds no task"),
        ("goal,expected\neasy,42\n,42\n", [], "line 3: goal is empty"),
        ("goal,expected,kind\neasy,42,\neasy,42,odd\n", [], "unknown task kind 'odd'"),
        (TASKS, ["--provider", "jugde"], "did you mean 'judge'"),
        (TASKS, ["--provider", "rule"], "give --provider"),
        (TASKS, ["--routes", "none.yaml"], "none.yaml: cannot be read"),
        (TASKS, ["--max-usd", "nan"], "--max-usd"),
        (TASKS, ["--verify", "os:sep"], "not a function"),
        (TASKS, ["--verify", "asyncio:sleep"], "is async"),
    ],
)
def test_a_mistake_is_one_line_before_anything_is_spent(server, tasks, flags, cause):
    Path("tasks.csv").write_text(tasks)
    result = invoke(*flags)
    assert (result.exit_code, len(result.stderr.splitlines()), server.requests) == (2, 1, [])
    assert cause in result.stderr


def test_figures_from_the_examples_models_are_called_simulated():
    with simulated_models() as settings:
        Path("routes.yaml").write_text(settings.model_dump_json(exclude_unset=True))
        config = ROOT / "config/agent_backend.yaml"
        result = invoke("--config", config, tasks=ROOT / "examples/agent_backend/tasks.csv")
    assert result.stdout.startswith("12 tasks on simulated models"), result.stderr


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("goal;expected\na;3,5\nb;1.200\nc;1 200", ["3.5", "1200", "1200"]),
        ('goal,expected\na,1.10\nb,"1,200"\nc,2.0', ["1.10", "1,200", "2.0"]),
        ("goal;expected\na;3,5\nb;Paris", ["3,5", "Paris"]),
    ],
)
def test_expected_numbers_are_read_as_the_file_spells_them(rows, expected):
    Path("tasks.csv").write_text(rows)
    cases = read_cases("tasks.csv", language="en", need_expected=True)
    assert [case.expected for case in cases] == expected
