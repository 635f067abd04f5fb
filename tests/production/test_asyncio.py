import json

import pytest

from tests.support.hosts import finish, on, run_host, start_host, write_host

# In a new process, so that the first call meets nothing that an earlier test has loaded.
HOST = """
import asyncio, json

def provider(request):
    time.sleep(3)
    return "new"

quick = {"provider": "own", "timeout-ms": 200, "store-timeout-ms": 300, "provider-threads": 2}
layer = DecisionLayer(quick, providers={"own": provider})
scenario = layer.scenario("ROUTE", scenario.question)

@scenario.wrap(subject="number")
async def route(number):
    return "old"

blocking, longest, watching = [], 0, False

def audit(event, arguments):
    if watching and threading.current_thread() is threading.main_thread():
        if event in ("import", "open", "time.sleep", "socket.connect", "sqlite3.connect"):
            blocking.append(event)

async def call(number):
    decision = await route.decide(number)
    decision.applied()
    scenario.label("new", subject=number)
    assert decision.value == await route(number) == (await scenario.adecide("old")).value == "old"
    return decision.mode

async def tick():
    global longest
    while True:
        before = time.monotonic()
        await asyncio.sleep(0.005)
        longest = max(longest, time.monotonic() - before)

async def main():
    global watching
    ticking = asyncio.create_task(tick())
    await asyncio.sleep(0)
    if sys.argv[1] == "later":
        assert await asyncio.to_thread(layer.ready, 100)
    print(flush=True)
    await asyncio.to_thread(input)
    global longest
    longest, watching = 0, True
    modes = await asyncio.gather(*map(call, range(20)))
    await asyncio.sleep(0.05)
    print(json.dumps([blocking, longest, sorted(set(modes))]), flush=True)
    os._exit(0)

sys.addaudithook(audit)
asyncio.run(main())
"""


@on("postgresql")
@pytest.mark.parametrize(
    ("mode", "store_stalls", "served_as"),
    [("SHADOW", "first", "SHADOW"), ("ACTIVE", "first", "SHADOW"), ("ACTIVE", "later", "ACTIVE")],
)
def test_no_call_blocks_the_event_loop_the_first_included(mode, store_stalls, served_as, db, proxy):
    host = start_host(write_host(HOST), proxy.url, mode, store_stalls)
    host.stdout.readline()
    proxy.hang()
    print(file=host.stdin, flush=True)
    blocking, longest_s, modes = json.loads(finish(host)[0])
    assert (blocking, modes) == ([], [served_as])
    # Twenty calls that each waited for the provider or the store would take ten times as long.
    assert longest_s < 0.5


@on("sqlite")
def test_active_answers_under_a_loop_that_is_not_asyncios(db, database_url):
    code = """
        @scenario.wrap
        async def route():
            return "old"

        for call in (scenario.adecide("old"), route()):
            try:
                call.send(None)  # As Trio and Twisted do.
            except StopIteration as end:
                print(getattr(end.value, "value", end.value))
        """
    assert run_host(code, database_url, "ACTIVE") == ("new\nnew\n", "")
