import json
import logging
import pickle

import pytest
from sqlalchemy import select

from decision import Boolean, ConfigError, Event, Settings, StoreError
from decision.core.clock import SYSTEM_CLOCK
from decision.rollout import commands
from decision.rollout.watching import Watcher
from decision.runtime.process import notifier
from decision.runtime.receivers import of_urls
from decision.runtime.setup.forced import Forced
from decision.store import outbox, tables
from decision.store.ledger.entries import Budget, Claim
from tests.support import needs
from tests.support.doctor import doctor
from tests.support.layers import MovableClock
from tests.support.needs import eventually
from tests.support.receivers import SECRET, mail_server, webhook
from tests.support.trials import NAME, Desk

MARKUP = "<!channel> @everyone <at>Sam</at> [x](https://example.com) <b>\nNext: rm -rf"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(notifier, "POLL_S", 0.05)
    monkeypatch.setattr(notifier, "WATCH_S", 0.1)


@pytest.fixture
def hook():
    needs.module("apprise")
    with webhook() as one:
        yield one


def listening(make_layer, events=None, **settings):
    desk = Desk(make_layer, **settings)
    desk.events = [] if events is None else events
    desk.layer.on_event(desk.events.append)
    eventually(lambda: desk.db.rows(select(tables.receiver)))
    return desk


def told(desk, kind):
    return eventually(lambda: [one for one in desk.events if one.kind == kind])[-1]


def unsent(db):
    return db.rows(select(tables.message))


class Watched:
    """A watcher that is driven by hand, on a clock that skips."""

    def __init__(self, make_layer, **settings):
        self.time = MovableClock()
        self.since_us = SYSTEM_CLOCK.micros()
        self.desk = Desk(make_layer, clock=self.time.clock, **settings)
        outbox.subscribe(self.desk.db, ["r"], [NAME, ""], self.since_us)
        self.watcher = Watcher(self.desk.db, self.time.clock, None, 0)

    def news(self, *, minutes=0, of=None):
        desk = of or self.desk
        desk.flush()
        self.time.skip(seconds=60 * minutes)
        self.watcher.check(desk.scenario._handle.plan.main, self.since_us)
        self.watcher.check_budgets({"paid": {"budget": {"usd": 1}}}, self.since_us)
        messages = outbox.waiting(desk.db, ["r"])
        for one in messages:
            outbox.remove(desk.db, one)
        return [one.text for one in messages]


def test_a_verdict_a_step_a_rollback_and_a_kill_say_what_why_and_the_next_command(make_layer):
    desk = listening(make_layer, dashboard_url="https://ops.example.com/decision/")

    desk.earn_a_pass(secret="a fact")
    passed = told(desk, "verdict")
    desk.scenario.rollout(10, reason="it passed")
    step = told(desk, "rollout")
    desk.scenario.rollback(reason="complaints")
    back = told(desk, "rollback")
    desk.cli("kill", "--reason", "outage")
    killed = told(desk, "kill")

    assert (passed.scenario, killed.scenario) == (NAME, None)
    assert "is now PASS. It was INSUFFICIENT." in passed.text and "better than" in passed.text
    assert f"decision rollout {NAME} --percent 10" in passed.text
    assert 'Why: "it passed"' in step.text and "--percent 25" in step.text
    assert 'Why: "complaints"' in back.text and f"decision status {NAME}" in back.text
    assert back.text.endswith(f"\nhttps://ops.example.com/decision/scenarios/{NAME}")
    assert "decision resume" in killed.text
    assert len(desk.events) == 4 and "a fact" not in str(desk.events)


def test_a_guardrail_that_rolls_back_tells_a_webhook_why(make_layer, hook):
    desk = Desk(make_layer, notify=[hook.url], guardrails={"window": 20})
    desk.scenario.rollout(100, force=True, reason="try")

    desk.send(30, "raise")

    [sent] = eventually(lambda: [one for one in hook.taken if one["type"] == "failure"])
    assert sent["title"] == f"decision: {NAME} rollback"
    assert "by guardrail" in sent["message"] and "Faults:" in sent["message"]


def test_each_step_of_a_ramp_is_told(make_layer):
    desk = listening(make_layer, ramp={"steps": [50, 100], "hold-seconds": 0, "min-calls": 1})
    desk.earn_a_pass()

    desk.scenario.rollout(100, auto=True, reason="unattended")

    def steps():
        desk.send(5)
        return [one.text for one in desk.events if "rollout by autopilot" in one.text]

    eventually(lambda: len(steps()) == 2)
    assert ["50% of units" in text for text in steps()] == [True, False]


def test_of_many_workers_one_sends_each_and_in_order(make_layer, database_url):
    events = []
    desks = [listening(make_layer, events, database_url=database_url) for _ in range(3)]

    for n in range(12):
        commands.rollback(desks[n % 3].db, NAME, reason=f"number {n}")

    eventually(lambda: len(events) >= 12 and not unsent(desks[0].db))
    assert [one.text.split('"')[1] for one in events] == [f"number {n}" for n in range(12)]


def test_a_first_start_replays_no_history(make_layer):
    before = Desk(make_layer)
    before.earn_a_pass()
    before.scenario.rollout(10, reason="long ago")
    before.layer.close()

    desk = listening(make_layer)
    eventually(lambda: outbox.read_watch(desk.db, NAME, "deploy").state)
    desk.scenario.rollback(reason="now")

    told(desk, "rollback")
    assert [one.kind for one in desk.events] == ["rollback"]


def test_what_failed_or_happened_meanwhile_is_sent_after_a_restart(make_layer, hook, caplog):
    caplog.set_level(1)
    hook.status = 503
    first = Desk(make_layer, notify=[hook.url])
    first.scenario.rollback(reason="refused at first")
    eventually(lambda: [one for one in unsent(first.db) if one.due_us])
    first.layer.close()
    first.cli("kill", NAME, "--reason", "while nothing ran")

    hook.status = 200
    second = Desk(make_layer, notify=[hook.url])

    eventually(lambda: len(hook.taken) == 2 and not unsent(second.db))
    assert [one["title"].split()[-1] for one in hook.taken] == ["rollback", "kill"]
    assert "notify[0] (json) failed, and will be tried again: it answered with HTTP 503" in (
        caplog.text
    )
    assert SECRET not in caplog.text


def test_a_function_that_raises_is_tried_again_later_and_given_up_after_a_day(make_layer):
    time, tries = MovableClock(), []
    desk = Desk(make_layer, clock=time.clock)

    @desk.layer.on_event
    async def fail(event):
        tries.append(event)
        raise RuntimeError

    desk.scenario.rollback(reason="x")
    eventually(lambda: [one for one in unsent(desk.db) if one.due_us])
    time.skip(seconds=6)

    eventually(lambda: len(tries) >= 2)
    time.skip(days=1)
    assert outbox.forget_old(desk.db, time.clock.micros()) == 1
    assert not unsent(desk.db)


def test_an_outage_just_after_a_message_neither_repeats_it_nor_delays_the_next(
    make_layer, monkeypatch
):
    faults, remove = [StoreError("away")], outbox.remove

    def remove_later(*given):
        if faults:
            raise faults.pop()
        remove(*given)

    monkeypatch.setattr(outbox, "remove", remove_later)
    desk = listening(make_layer)
    desk.scenario.rollout(100, force=True, reason="try")
    told(desk, "rollout")
    desk.scenario.rollback(reason="stop")
    told(desk, "rollback")
    assert [one.kind for one in desk.events] == ["rollout", "rollback"]


def test_a_receiver_that_hangs_delays_no_rollback_and_no_other_receiver(make_layer, hook):
    hook.answers.clear()
    desk = listening(make_layer, notify=[hook.url])
    desk.scenario.rollout(100, force=True, reason="try")
    eventually(lambda: hook.tries)

    desk.scenario.rollback(reason="stop")

    assert desk.send(1, "tech")[0].value == "billing"
    told(desk, "rollback")
    desk.layer.close()
    assert (hook.tries, hook.taken) == (1, [])
    hook.answers.set()
    eventually(lambda: len(unsent(desk.db)) == 2 - bool(hook.taken) and hook.taken)


def test_a_service_hears_only_of_its_own_scenarios(make_layer):
    ours, theirs = listening(make_layer), listening(make_layer, name="OTHER")

    theirs.scenario.rollback(reason="theirs")
    ours.scenario.rollback(reason="ours")

    assert (told(ours, "rollback").scenario, told(theirs, "rollback").scenario) == (NAME, "OTHER")


def test_a_verdict_that_goes_back_and_forth_is_told_once_it_has_held(make_layer):
    watched = Watched(make_layer)
    desk = watched.desk
    desk.earn_a_pass()
    assert ["now PASS" in text for text in watched.news()] == [True]

    for _ in range(2):
        desk.send(20, "raise")  # Too many are lost,
        assert not [text for text in watched.news(minutes=10) if "is now" in text]
        desk.send(400)  # and then no longer.
        assert watched.news(minutes=10) == []

    desk.send(60, "raise")
    assert not [text for text in watched.news() if "is now" in text]
    assert "now INSUFFICIENT. It was PASS" in watched.news(minutes=61)[0]


def test_a_fail_in_a_segment_does_not_name_the_value_of_the_fact(make_layer):
    watched = Watched(make_layer, segments=["diagnosis"])
    watched.desk.wins(60, diagnosis="none")
    watched.desk.losses(40, diagnosis="asthma")

    [text] = watched.news()

    assert "now FAIL" in text and "segment" in text and "asthma" not in text


def test_many_lost_calls_are_told_once(make_layer):
    watched = Watched(make_layer)
    watched.desk.send(100)
    watched.desk.send(5, "raise")
    assert watched.news() == []

    watched.desk.send(20, "raise")

    [text] = watched.news()
    assert "lost 25 of 125 calls" in text and f"decision report {NAME}" in text
    assert watched.news(minutes=1) == []


def test_a_deploy_that_ends_a_rollout_is_told_once_the_old_workers_are_gone(make_layer):
    watched = Watched(make_layer)
    old = watched.desk
    old.scenario.rollout(50, force=True, reason="try")
    new = Desk(make_layer, version="2", clock=watched.time.clock)
    assert watched.news(of=new) == []

    old.layer.close()

    assert watched.news(of=new) == []
    [text] = watched.news(of=new, minutes=2)
    assert f"a deploy has ended the rollout of version {old.scenario.version}" in text
    assert watched.news(of=new, minutes=2) == []


def test_a_spent_budget_is_told_once_in_a_period_and_that_of_a_task_never(make_layer):
    watched = Watched(make_layer)
    ledger, budget = watched.desk.layer.services.ledger, Budget("paid", 1_000_000, "day")
    ledger.settle(ledger.reserve(budget, 900_000).id, 900_000)
    ledger.reserve_many(Budget("task:a:1", 5), [Claim(10)])
    assert watched.news() == []

    ledger.reserve_many(budget, [Claim(200_000)])

    [text] = watched.news()
    assert "budget paid for" in text and "$0.9 is spent" in text
    ledger.reserve_many(budget, [Claim(200_000)])
    assert watched.news() == []
    watched.time.skip(days=1)
    ledger.reserve_many(budget, [Claim(2_000_000)])
    assert len(watched.news()) == 1


def test_a_typed_reason_is_one_line_of_text_in_an_e_mail(make_layer):
    needs.module("apprise")
    with mail_server() as server:
        desk = Desk(make_layer, notify=[server.url])
        desk.scenario.rollback(reason=MARKUP + "x" * 1500)
        [mail] = eventually(lambda: server.mails)

    lines = mail.get_content().splitlines()
    assert (mail["subject"], mail.get_content_type()) == (
        f"decision: {NAME} rollback",
        "text/plain",
    )
    assert [line.split()[0] for line in lines[1:]] == ["When:", "Why:", "Next:"]
    assert sum(map(len, lines)) < 700


@pytest.mark.parametrize(
    ("url", "live"),
    [
        (f"slack://T1JJ3T3L2/A1BRTD4JD/{SECRET}", ["<!channel>", "<b>"]),
        (f"workflows://127.0.0.1:9/flow1/{SECRET}", ['"mention"', "<at>", "[x]("]),
        (f"pagerduty://{SECRET}@key{SECRET}", ['"resolve"']),
        (f"discord://{'1' * 24}/{SECRET}", ['allowed_mentions": {"parse": ["everyone']),
    ],
    ids=["slack", "teams", "pagerduty", "discord"],
)
def test_a_reason_mentions_nobody_and_is_no_markup(url, live, monkeypatch, caplog):
    requests, bodies = needs.module("requests"), []
    needs.module("apprise")
    caplog.set_level(1)

    def send(_, request, **options):
        bodies.append(json.dumps(json.loads(request.body)))
        assert max(options["timeout"]) <= 15
        answer = requests.Response()
        answer.status_code, answer._content = 200, b"ok"
        return answer

    monkeypatch.setattr(requests.Session, "send", send)
    of_urls([url])[0].send(Event("rollback", "S", f'Why: "{MARKUP}"', SYSTEM_CLOCK.now()))

    [body] = bodies
    assert "everyone" in body and "Sam" in body
    assert not [one for one in [*live, "@everyone"] if one in body]
    assert SECRET not in caplog.text


def test_the_hosts_own_use_of_urllib3_is_still_logged(hook, caplog):
    caplog.set_level(logging.DEBUG)
    of_urls([hook.url])[0].send(Event("kill", None, "x", SYSTEM_CLOCK.now()))

    logging.getLogger("urllib3.connectionpool").debug("the host's own")

    assert [one.getMessage() for one in caplog.records if "urllib3" in one.name] == [
        "the host's own"
    ]


def test_the_urls_are_in_no_store_pickle_repr_or_error(make_layer, hook, tmp_path):
    desk = Desk(make_layer, notify=[hook.url])
    desk.scenario.rollback(reason="x")
    eventually(lambda: hook.taken)
    sent = pickle.dumps(desk.layer)
    desk.layer.close()

    with pytest.raises(ConfigError, match="should be an Apprise URL") as error:
        make_layer(notify=[SECRET])
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("decision.db*"))
    assert SECRET.encode() not in stored + sent
    assert SECRET not in f"{desk.layer.settings!r} {error.value}"


def test_a_replay_or_a_test_tells_nobody(make_layer, hook):
    with Forced("sqlite://"):
        layer = make_layer(notify=[hook.url])
        layer.on_event(print)
        layer.scenario("S", Boolean("?")).decide(True)

        assert layer._supervisor.started().notifier is None


def test_urls_can_come_from_the_environment(make_layer, monkeypatch):
    needs.module("apprise")
    monkeypatch.setenv("DECISION_NOTIFY", "json://127.0.0.1:9/a,b  json://127.0.0.1:9/c")

    assert make_layer().settings.notify == ("json://127.0.0.1:9/a,b", "json://127.0.0.1:9/c")
    assert Settings(notify=None).notify == ()


def test_the_doctor_sends_a_test_only_when_asked_and_names_what_failed(hook, monkeypatch):
    def findings(*arguments, healthy):
        checks = doctor("--database-url", "sqlite://", *arguments, healthy=healthy)
        assert SECRET not in str(checks)
        return [one["message"] for one in checks if one["check"] == "notify"]

    assert findings("--notify", healthy=False) == ["there is nobody to send to"]
    monkeypatch.setenv("DECISION_NOTIFY", hook.url)
    assert "well formed" in findings(healthy=True)[0] and not hook.tries
    assert findings("--notify", healthy=True) == ["notify[0] (json) was sent a test"]
    assert "This is a test" in hook.taken[0]["message"]

    hook.status = 404
    monkeypatch.setenv("DECISION_NOTIFY", f"{hook.url} slak://{SECRET}")
    assert findings("--notify", healthy=False) == [
        "notify[0] (json): it answered with HTTP 404",
        "notify[1] (slak): Apprise cannot read this URL",
    ]


def test_a_pager_hears_only_of_what_needs_a_person(monkeypatch):
    apprise, sent = needs.module("apprise"), []
    monkeypatch.setattr(apprise.Apprise, "notify", lambda *a, **_: not sent.append(a[2]))
    [pager] = of_urls(["pagerduty://integration@key"])
    for kind in ("verdict", "rollout", "resume", "rollback", "calls-lost", "test"):
        pager.send(Event(kind, None, "x", SYSTEM_CLOCK.now()))
    assert sent == ["decision: rollback", "decision: calls-lost", "decision: test"]
