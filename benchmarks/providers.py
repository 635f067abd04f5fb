"""A remote provider beside its vendor's bare SDK, on loopback; and the ledger on each database.

The server answers at once from another process.
"""

import asyncio
import json
import multiprocessing
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import httpx2
from openai import AsyncOpenAI
from sqlalchemy import text
from typesafe_sdk import AsyncTypeSafeClient

from benchmarks.harness import Line, per_call, show
from benchmarks.workload import DATABASES, new_store
from decision import Choice, Proposal, Request
from decision.core.clock import SYSTEM_CLOCK
from decision.providers import jev, llm
from decision.providers.llm import prompts
from decision.providers.remote.options import Options
from decision.providers.services import Factory, Services
from decision.store.db.database import Database
from decision.store.ledger import Ledger
from decision.store.ledger.entries import Budget, Claim, Entry, Reservation
from decision.store.schema import open_store

TEAMS = Choice("Which team takes this ticket?", {"billing": "charges, refunds", "tech": "faults"})
REQUEST = Request("ROUTING", TEAMS, "tech", {"plan": "pro"}, "I was charged twice. " * 10)
STATE = {"plan": "pro", "evidence": REQUEST.evidence}
FREE = {"model": "m", "send": ["evidence", "plan"], "budget": "unlimited"}
PAID = FREE | {"price": {"input": 0.15, "output": 0.6}, "budget": {"usd": 1000}}
AT_ONCE = 64
CALLS = 64

_TOP = [{"token": token, "logprob": -0.5 - n, "bytes": [65]} for n, token in enumerate("AB" * 10)]
_CHAT = {
    "message": {"role": "assistant", "content": "A"},
    "logprobs": {"content": [_TOP[0] | {"top_logprobs": _TOP}]},
}
_CHOSEN = {"choice": "billing", "confidence": 0.8, "probabilities": {"billing": 0.9, "tech": 0.1}}
_REPLIES: dict[bytes, dict[str, Any]] = {
    b"/v1/chat/completions": {
        "choices": [_CHAT],
        "usage": {"prompt_tokens": 120, "completion_tokens": 1},
    },
    b"/v1/systemone": {
        "answers": {"decision": {"type": "choice"} | _CHOSEN},
        "usage": {"input_tokens": 120, "output_tokens": 12},
    },
}

Call = Callable[[], Awaitable[object]]


def run() -> Iterator[Line]:
    for kind, title in DATABASES.items():
        with new_store(kind) as url, closing(open_store(url)) as db:
            if kind == "sqlite":
                with _server() as origin, asyncio.Runner() as runner:
                    yield from _providers(Ledger(db), f"{origin}/v1", runner)
            yield from _ledger(db, title)


def _providers(ledger: Ledger, url: str, runner: asyncio.Runner) -> Iterator[Line]:
    built = []

    def ours(create: Factory, settings: dict[str, Any]) -> Call:
        provider: Any = create(settings | {"base-url": url}, Services("b", ledger, SYSTEM_CLOCK))
        built.append(provider)
        answer = runner.run(provider(REQUEST))
        if not isinstance(answer, Proposal) or answer.value != "billing":
            raise RuntimeError(f"the provider answered {answer!r}")
        return partial(provider, REQUEST)

    def micros(*calls: Call, at_once: int = 1) -> list[float]:
        async def repeat(call: Call) -> None:
            for _ in range(CALLS // at_once):
                await asyncio.gather(*(call() for _ in range(at_once)))

        rounds = [partial(lambda call: runner.run(repeat(call)), call) for call in calls]
        return [seconds / CALLS * 1e6 for seconds in per_call(*rounds, calls=1)]

    for name, create, bare in (("llm", llm.create, _openai), ("jev", jev.create, _typesafe)):
        calls = bare(url), ours(create, FREE), ours(create, PAID)
        sdk, free, paid, hit = micros(*calls, ours(create, PAID | {"cache": {}}))
        yield Line(f"`{name}` call, no ledger", free, "µs", "bare SDK", sdk)
        yield Line(f"`{name}` call, reserved and settled on SQLite", paid, "µs", "bare SDK", sdk)
        yield Line(f"`{name}` cache hit", hit, "µs", "bare SDK", sdk)
        sdk, paid = micros(calls[0], calls[2], at_once=AT_ONCE)
        yield Line(f"`{name}` paid call, {AT_ONCE} at once", paid, "µs", "bare SDK", sdk)
    for provider in built:
        runner.run(provider.close())


def _openai(url: str) -> Call:
    http = httpx2.AsyncClient(trust_env=False)
    client: Any = AsyncOpenAI(base_url=url, api_key="none", http_client=http)
    options: Any = Options.of(TEAMS, 2)
    messages = prompts.by_letter(options, list(TEAMS.options), STATE)
    asked = {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}
    return partial(client.chat.completions.create, model="m", messages=messages, **asked)


def _typesafe(url: str) -> Call:
    http = httpx2.AsyncClient(trust_env=False)
    client: Any = AsyncTypeSafeClient(base_url=url[:-3], api_key="none", http_client=http)
    asked = {"type": "choice", "instructions": TEAMS.prompt, "criteria": dict(TEAMS.options)}
    return partial(client.system_one, STATE, {"decision": asked})


def _ledger(db: Database, title: str) -> Iterator[Line]:
    ledger, budget = Ledger(db), Budget("bench", 10**12, "day")
    bump = text("UPDATE decision_budget SET calls = calls + 1 WHERE name = 'bench'")

    def together(count: int) -> None:
        granted = ledger.reserve_many(budget, [Claim(200)] * count)
        ledger.record([Entry(each.id, 20) for each in granted if isinstance(each, Reservation)])

    def two_commits() -> None:
        for _ in range(2):
            with db.write() as connection:
                connection.execute(bump)

    one, many, floor = per_call(
        lambda: together(1), lambda: together(AT_ONCE), two_commits, calls=20
    )
    name, beside = f"reserve and settle, {title}", "two one-row commits"
    yield Line(name, one * 1e6, "µs", beside, floor * 1e6)
    yield Line(f"{name}, each of {AT_ONCE}", many / AT_ONCE * 1e6, "µs", beside, floor * 1e6)


@contextmanager
def _server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=[listener])
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


def _serve(listener: socket.socket) -> None:
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
    bodies = {path: json.dumps({"model": "m"} | body).encode() for path, body in _REPLIES.items()}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(EOFError, ConnectionError):
            while words := (await reader.readuntil(b"\r\n\r\n")).lower().split():
                await reader.readexactly(int(words[words.index(b"content-length:") + 1]))
                writer.write(head % (len(bodies[words[1]]), bodies[words[1]]))

    async def serve() -> None:
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(serve())


if __name__ == "__main__":
    show(run())
