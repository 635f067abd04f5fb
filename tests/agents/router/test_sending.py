"""What a call sends, and what becomes of its money."""

import asyncio
import multiprocessing
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from decision import DecisionLayer, InputError, Outcome
from decision.agents.router import Call, Code, ModelRouter, RouterError
from tests.support.needs import eventually, free_port
from tests.support.openai_mock import Hang, Reply, Stream, chunk, completion, failure, stream, usage
from tests.support.routes import ECONOMY_WORST, STRONG_WORST, routes, said

USED = usage(100, 10)


def read_sync(router, routed, into):
    for piece in router.stream(routed):
        into.extend(choice.delta.content or "" for choice in piece.choices)


def read_async(router, routed, into):
    async def read():
        async for piece in router.astream(routed):
            into.extend(choice.delta.content or "" for choice in piece.choices)

    asyncio.run(read())


def code_of(function, *arguments):
    with pytest.raises(RouterError) as caught:
        function(*arguments)
    return caught.value.code


both_hosts = pytest.mark.parametrize("read", [read_sync, read_async])


def test_a_call_is_sent_as_written_and_settles_on_its_usage(make_host, server, monkeypatch):
    monkeypatch.setenv("ROUTE_KEY", "key-1")
    server.queue(completion("done", usage=usage(100, 10, cached=40, reasoning=6)))
    host = make_host(small={"api-key-env": "ROUTE_KEY"})
    routed = host.route(options={"temperature": 0}, max_output_tokens=50)
    assert host.outcomes == [(Outcome.PENDING, None)]
    assert asyncio.run(host.router.acomplete(routed)).choices[0].message.content == "done"
    [request] = server.requests
    body = {"model": "small-1", "messages": said(), "temperature": 0, "max_tokens": 50}
    assert (request.body, request.headers["authorization"]) == (body, "Bearer key-1")
    assert request.headers["x-client-request-id"] == routed.reservation_id
    assert host.money == (routed.cost_micros, routed.held_micros) == (60 + 20 + 20, 0)
    assert host.outcomes == [(Outcome.APPLIED, "economy")]
    with pytest.raises(InputError, match="sent once"):
        host.router.complete(routed)


def test_hi_fits_the_default_limit_on_a_model_with_a_window_of_a_million_tokens(make_host):
    host = make_host("strong", large={"context_window": 1_000_000, "token-bound": None})
    size = len('{"messages":[{"role":"user","content":"hi"}]}')
    routed = host.send(said("hi"), pinned=True)
    assert routed.worst_case_micros == (size + 2000) * 10 + 1000 * 20


def test_the_error_says_how_long_the_server_asked_to_wait(make_host, server):
    server.reply = failure(429, retry_after=7)
    with pytest.raises(RouterError) as caught:
        make_host().send()
    assert caught.value.retry_after_s == 7


def test_the_reservation_is_the_window_where_that_is_less_or_the_call_has_media(make_host):
    assert make_host().route().worst_case_micros == ECONOMY_WORST
    host = make_host("strong", large={"token-bound": {"per-byte": 1, "fixed": 50}})
    size = len('{"messages":[{"role":"user","content":"字"}]}'.encode())
    assert host.route(said("字")).worst_case_micros == (size + 50) * 10 + 1000 * 20
    image = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    assert host.route(said(image)).worst_case_micros == STRONG_WORST


@pytest.mark.parametrize("mode", ["OFF", "SHADOW", "ACTIVE", "killed"])
def test_the_budget_holds_in_every_mode_and_over_a_restart_of_the_task(make_host, server, mode):
    host = make_host("strong", mode.replace("killed", "ACTIVE"), limits={"usd": 0.102})
    if mode == "killed":
        host.layer.ready(timeout=30)
        host.router.scenario.kill(reason="test")
        eventually(lambda: host.router.scenario.mode == "OFF")
    host.send(), host.send()
    host.task = host.router.start("t", "Fix it", language="en")
    assert host.refusal(pinned=True) is Code.BUDGET_DENIED
    assert (len(server.requests), host.money) == (2, (2400, 0))


def test_money_taken_after_routing_is_noticed_before_sending(make_host, server):
    host = make_host(limits={"usd": ECONOMY_WORST / 1e6})
    routed = host.route()
    host.send()
    assert code_of(host.router.complete, routed) is Code.BUDGET_DENIED
    assert len(server.requests) == 1


def test_a_cost_over_the_reservation_is_recorded_in_full_and_blocks_the_task(make_host, server):
    server.queue(completion(usage=usage(5000, 10)))
    host = make_host()
    host.send()
    assert (host.money, host.refusal()) == ((5020, 0), Code.BUDGET_OVERRUN)


def test_a_ledger_that_cannot_be_used_denies(make_host, server):
    host = make_host()
    routed = host.route()
    with closing(sqlite3.connect("decision.db", timeout=30)) as connection:
        for (name,) in connection.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall():
            if "budget" in name:
                connection.execute(f"DROP TABLE {name}")
    assert code_of(host.router.complete, routed) is host.refusal() is Code.LEDGER_UNAVAILABLE
    assert not server.requests


def test_the_default_limits_are_twenty_steps_and_three_attempts(make_host):
    host = make_host()
    for _ in range(3):
        host.send(step=0)
    assert host.refusal(step=0) is Code.ATTEMPT_LIMIT
    for step in range(1, 20):
        host.send(step=step)
    assert host.refusal(step=20) is Code.STEP_LIMIT
    assert host.router.spending(host.task).limit_micros == 2_000_000


CHANGES = {
    "cancel": (lambda host, routed: host.router.cancel(host.task), Code.CANCELLED),
    "close": (lambda host, routed: host.router.close(), Code.CANCELLED),
    "edit": (lambda host, routed: routed.call.messages[0].update(content="x"), Code.STALE_CONTEXT),
    "goal": (lambda host, routed: host.task.new_goal("Other"), Code.STALE_CONTEXT),
    "configure": (
        lambda host, routed: host.router.configure(routes(routed.route.base_url, languages=["de"])),
        Code.TASK_CONFIG_CHANGED,
    ),
}


@pytest.mark.parametrize(("change", "code"), CHANGES.values(), ids=CHANGES)
def test_a_change_after_routing_stops_the_call_at_no_cost(make_host, server, change, code):
    host = make_host()
    routed = host.route()
    change(host, routed)
    assert code_of(host.router.complete, routed) is code
    assert (server.requests, host.money, host.task.route) == ([], (0, 0), None)
    assert host.outcomes == [(Outcome.NOT_APPLIED, code)]


def test_a_call_routed_before_an_escalation_is_stale(make_host):
    host = make_host()
    host.send()
    routed = host.route()
    host.fail("a", "b")
    assert code_of(host.router.complete, routed) is Code.STALE_CONTEXT


def test_a_task_goes_on_under_a_new_configuration_once_adopted(make_host, server):
    host = make_host()
    host.send()
    changed = routes(server.base_url)
    del changed["routes"]["small"]
    host.router.configure(changed)
    assert host.refusal() is Code.TASK_CONFIG_CHANGED
    host.router.adopt(host.task)
    assert host.send().name == "large"


@pytest.mark.parametrize(
    ("reply", "code", "held"),
    [
        (failure(429), Code.UPSTREAM_ERROR, 0),
        (failure(500, "you said: secret"), Code.UPSTREAM_ERROR, ECONOMY_WORST),
        (Reply(b"<html>"), Code.UPSTREAM_ERROR, ECONOMY_WORST),
        (Reply({}), Code.UPSTREAM_ERROR, ECONOMY_WORST),
        (Hang(), Code.TIMEOUT, ECONOMY_WORST),
    ],
)
def test_a_failed_call_is_sent_once_and_holds_what_may_be_billed(
    make_host, server, reply, code, held
):
    server.queue(reply)
    host = make_host(small={"timeout-ms": 2000 if code is Code.TIMEOUT else 60_000})
    with pytest.raises(RouterError) as caught:
        host.send(step=1)
    assert (caught.value.code, len(server.requests), host.money) == (code, 1, (0, held))
    assert host.notes == ([code] if held else [])
    assert "secret" not in str(caught.value)
    assert host.outcomes == [(Outcome.APPLIED, "economy")]
    host.send(step=1)
    assert host.money == (120, held)


def test_a_call_that_never_left_costs_nothing_and_is_not_applied(make_host):
    host = make_host(url=f"http://127.0.0.1:{free_port()}/v1")
    assert (host.refusal(), host.money) == (Code.UPSTREAM_ERROR, (0, 0))
    assert host.outcomes == [(Outcome.NOT_APPLIED, "UPSTREAM_ERROR")]


@pytest.mark.parametrize("used", [None, usage(10, 1, cached=11), usage(0, 0)])
def test_a_reply_with_no_believable_usage_is_kept_and_so_is_its_reservation(
    make_host, server, used
):
    server.queue(completion("done", usage=used))
    host = make_host()
    routed = host.send()
    assert (routed.unsettled, routed.held_micros) == (Code.INVALID_USAGE, ECONOMY_WORST)
    assert (host.money, host.notes) == ((0, ECONOMY_WORST), ["INVALID_USAGE"])


@both_hosts
@pytest.mark.parametrize("end", ["done", "close", "cut"])
def test_a_stream_settles_on_its_final_usage(make_host, server, read, end):
    server.queue(stream("Hel", "lo", usage=USED, end=end))
    host, text = make_host(), []
    read(host.router, host.route(), text)
    assert ("".join(text), host.money) == ("Hello", (120, 0))
    assert server.bodies[0]["stream_options"] == {"include_usage": True}


@both_hosts
@pytest.mark.parametrize(
    ("reply", "known"),
    [
        (stream("Hel", usage=None, finish=None, end="cut"), 0),
        (stream("Hel", usage=None, finish=None, end="close"), 0),
        (stream("Hel", usage=None), 0),
        (Stream([chunk("Hel"), {"error": {"message": "overloaded"}}]), 0),
        (Stream([chunk("Hel", usage=USED)], "cut"), 120),
        (Stream([chunk("Hel", usage=USED)], "done"), 120),
    ],
)
def test_a_stream_cut_short_settles_what_is_known_and_holds_the_rest(
    make_host, server, read, reply, known
):
    server.queue(reply)
    host, text = make_host(), []
    assert code_of(read, host.router, host.route(), text) is Code.STREAM_TRUNCATED
    assert ("".join(text), host.money) == ("Hel", (known, ECONOMY_WORST - known))
    assert host.notes == ["STREAM_TRUNCATED"]


def test_closing_a_stream_early_cancels_it_and_keeps_its_reservation(make_host, server):
    server.queue(stream("Hel", Hang(), "lo"))
    host = make_host()
    with closing(host.router.stream(host.route())) as chunks:
        assert next(chunks).choices[0].delta.content == "Hel"
    eventually(lambda: host.notes == ["CANCELLED"])
    assert host.money == (0, ECONOMY_WORST)


def test_an_async_hosts_cancellation_reaches_it_and_stops_the_call(make_host, server):
    server.queue(Hang())
    host = make_host()

    async def cancel_in_flight():
        call = asyncio.ensure_future(host.router.acomplete(host.route()))
        await asyncio.to_thread(eventually, lambda: server.requests)
        call.cancel()
        await call

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_in_flight())
    eventually(lambda: host.notes == ["CANCELLED"])


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_cancelling_or_shutting_down_ends_a_call_in_flight(make_host, server, how):
    server.queue(Hang())
    host = make_host()
    with ThreadPoolExecutor() as pool:
        refusal = pool.submit(host.refusal)
        eventually(lambda: server.requests)
        CHANGES[how][0](host, None)
        assert refusal.result(timeout=30) is Code.CANCELLED
    assert (host.notes, host.money) == (["CANCELLED"], (0, ECONOMY_WORST))


def test_shutting_down_marks_the_ledger_without_waiting_for_the_call_to_end(make_host, server):
    server.queue(stream("Hel", Hang()))
    host = make_host()
    chunks = host.router.stream(host.route())
    next(chunks)
    host.router.close(timeout=0)
    assert host.notes == ["CANCELLED"]
    assert code_of(list, chunks) is Code.CANCELLED


def spend_until_denied(database_url, written, together):
    settings = {"database_url": database_url, "mode": "OFF"}
    with DecisionLayer(settings) as layer, ModelRouter(layer, written) as router:
        task = router.start("shared", "Fix it", language="en")
        together.wait(120)
        for step in range(20):
            try:
                router.complete(router.route(task, Call(said(), step=step), model="small"))
            except RouterError as error:
                assert error.code is Code.BUDGET_DENIED
                return


def test_processes_that_share_a_task_cannot_overspend_it(make_host, server, database_url):
    server.reply = completion(usage=usage(1000, 100))
    server.reply.delay_s = 0.05
    limits = {"usd": 10 * ECONOMY_WORST / 1e6}
    context = multiprocessing.get_context("fork")
    arguments = (database_url, routes(server.base_url, limits=limits), context.Barrier(4))
    processes = [context.Process(target=spend_until_denied, args=arguments) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * 4
    host = make_host(task={"task_id": "shared"}, layer={"database_url": database_url})
    assert (len(server.requests), host.money) == (10, (10 * ECONOMY_WORST, 0))


def test_a_forked_child_sends_on_connections_of_its_own(make_host):
    host = make_host(mode="OFF")
    host.send()
    child = multiprocessing.get_context("fork").Process(target=host.send)
    child.start()
    child.join(60)
    host.send()
    assert (child.exitcode, host.money) == (0, (3600, 0))


@pytest.fixture
def llama_host(make_host, llama):
    small = {"model": llama.model, "context_window": llama.context_tokens}
    return make_host(url=llama.base_url, small=small | {"price": {"input": 1, "output": 2}})


def test_a_stream_from_llama_cpp_settles_on_the_servers_usage(llama_host):
    routed = llama_host.route(said("Count from one to ten."), max_output_tokens=8)
    chunks = list(llama_host.router.stream(routed))
    used = chunks[-1].usage
    assert "".join(choice.delta.content or "" for each in chunks for choice in each.choices)
    assert 0 < used.completion_tokens <= 8
    assert llama_host.money == (used.prompt_tokens + 2 * used.completion_tokens, 0)


def test_a_stream_from_llama_cpp_that_is_cut_short_keeps_its_reservation(llama_host):
    routed = llama_host.route(options={"ignore_eos": True})
    with closing(llama_host.router.stream(routed)) as chunks:
        next(chunks)
    eventually(lambda: llama_host.notes == ["CANCELLED"])
    assert llama_host.money == (0, routed.worst_case_micros)
