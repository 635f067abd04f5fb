"""What a candidate that computes does to a host whose requests are quick I/O."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from benchmarks.harness import Line, show
from benchmarks.workload import FACTS, new_store, running

_LOADS = ((50, 100), (5, 250))
_WORKERS, _ROUNDS, _ROUND_S = 4, 3, 3
_READS = 5

Host = Callable[[Callable[[], object], int], list[float]]


def run() -> Iterator[Line]:
    logging.getLogger("decision").setLevel(logging.ERROR)
    with new_store() as url:
        for title, host in HOSTS.items():
            for cost_ms, rate in _LOADS:
                rounds = [
                    [_figures(url, mode, host, cost_ms, rate) for mode in ("SHADOW", "OFF")]
                    for _ in range(_ROUNDS)
                ]
                ours, off = (
                    map(median, zip(*side, strict=True)) for side in zip(*rounds, strict=True)
                )
                load = f"{title}, a candidate of {cost_ms} ms at {rate}/s"
                yield Line(f"Host's p50, {load}", next(ours), "µs", "OFF", next(off), 1 / 1.2)
                yield Line(f"Host's p99, {load}", next(ours), "µs", "OFF", next(off))
                yield Line(f"Host's requests, {load}", next(ours), "/s", "OFF", next(off), 0.9)


def computing(cost_ms: int) -> Callable[[object], str]:
    def candidate(_: object) -> str:
        until = time.thread_time() + cost_ms / 1000
        while time.thread_time() < until:
            sum(range(500))
        return "tech"

    return candidate


def _figures(url: str, mode: str, host: Host, cost_ms: int, rate: int) -> tuple[float, ...]:
    with running(url, rule=computing(cost_ms), mode=mode) as scenario:
        seconds = host(lambda: scenario.decide("tech", facts=FACTS), rate)
        scenario.layer.close(0)
    time.sleep(4 * cost_ms / 1000)  # The calls that were under way.
    return median(seconds) * 1e6, quantiles(seconds, n=100)[98] * 1e6, len(seconds) / _ROUND_S


def _pauses(rate: int) -> Iterator[float]:
    start = time.perf_counter()
    for number in range(rate * _ROUND_S):
        yield max(start + number / rate - time.perf_counter(), 0)


def _threads(call: Callable[[], object], rate: int) -> list[float]:
    seconds, end = [], time.perf_counter() + _ROUND_S

    def serve() -> None:
        near, far = socket.socketpair()
        with near, far:
            while (started := time.perf_counter()) < end:
                for _ in range(_READS):
                    far.send(b"x")
                    near.recv(1)
                seconds.append(time.perf_counter() - started)
                time.sleep(0.001)

    with ThreadPoolExecutor(_WORKERS) as pool:
        workers = [pool.submit(serve) for _ in range(_WORKERS)]
        for pause in _pauses(rate):
            time.sleep(pause)
            call()
        for worker in workers:
            worker.result()
    return seconds


def _tasks(call: Callable[[], object], rate: int) -> list[float]:
    seconds, end = [], time.perf_counter() + _ROUND_S

    async def serve() -> None:
        near, far = socket.socketpair()
        with far:
            reader, writer = await asyncio.open_connection(sock=near)
            while (started := time.perf_counter()) < end:
                for _ in range(_READS):
                    far.send(b"x")
                    await reader.read(1)
                seconds.append(time.perf_counter() - started)
                await asyncio.sleep(0.001)
            writer.close()

    async def decide() -> None:
        for pause in _pauses(rate):
            await asyncio.sleep(pause)
            call()

    async def both() -> None:
        await asyncio.gather(decide(), *(serve() for _ in range(_WORKERS)))

    asyncio.run(both())
    return seconds


HOSTS: dict[str, Host] = {"4 threads": _threads, "asyncio": _tasks}

if __name__ == "__main__":
    show(run())
