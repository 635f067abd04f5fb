"""A module of scenarios that both a test and a worker can import, and the processes of a host."""

import os
import sys
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from textwrap import dedent

PRELUDE = """
import asyncio, ctypes, os, signal, time
from contextvars import ContextVar
from pathlib import Path
from prometheus_client import CollectorRegistry
from decision import Choice, DecisionLayer, Value

WAY = Choice("Which way?", ["old", "new"])
tenant = ContextVar("tenant", default=None)

def wait_for(name):
    Path(f"{name}.awaited").write_text(str(os.getpid()))
    while not os.path.exists(name):
        time.sleep(0.01)

def own_provider(request):
    return "new"

def new_layer(**settings):
    return DecisionLayer(
        SETTINGS | settings,
        providers={"own": own_provider},
        registry=CollectorRegistry(),
        context=[tenant],
    )
"""


def write_shop(code, url, name="shop", **settings):
    # Generous limits: a busy machine must not turn a right answer into a timeout.
    settings = {"database_url": url, "timeout_ms": 60_000} | settings
    path = Path(f"{name}.py").absolute()
    path.write_text(f"{PRELUDE}\nSETTINGS = {settings!r}\n{dedent(code)}")
    return path


@contextmanager
def imported(name="shop"):
    """A module in the current folder. Its layer is closed afterwards."""
    before = set(sys.modules)
    sys.path.insert(0, folder := os.getcwd())
    try:
        module = import_module(name)
        try:
            yield module
        finally:
            module.layer.close(2)
    finally:
        sys.path.remove(folder)
        for one in set(sys.modules) - before:
            if str(vars(sys.modules[one]).get("__file__")).startswith(folder):
                del sys.modules[one]


def evaluators():
    """The living children of hosts that run in the current folder."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_here = (folder / "cwd").readlink() == Path.cwd()
            if is_here and b"workers/start.py" in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return found


def notes(layer, name="S", **options):
    """How often each kind and key was noted."""
    return {(one.kind, one.key): one.count for one in layer.report(name, **options).notes}


def lane_of(layer, name="S"):
    return layer._supervisor.running().intake(name).lane


def one_batch(layer):
    """The calls that are made inside this block leave together."""
    return lane_of(layer)._lock
