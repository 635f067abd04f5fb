"""Host programs that run in processes of their own, and what they leave in the store."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from textwrap import dedent

import pytest
from sqlalchemy import func, select

from decision.store import tables
from decision.store.rows import POOLED
from decision.store.tallies import CALLS
from tests.support.needs import ROOT

# Generous limits: a busy machine must not turn a right answer into a timeout.
PRELUDE = """
import os, sys, threading, time
from decision import Choice, DecisionLayer

def provider(request):
    return "new"

layer = DecisionLayer(
    {"provider": "own", "timeout-ms": 30_000, "store-timeout-ms": 30_000},
    providers={"own": lambda request: provider(request)},
)
scenario = layer.scenario("ROUTE", Choice("Which way?", ["old", "new"]))
"""


def on(*kinds):
    """Runs a test that takes `db` or a URL on these kinds of database alone."""
    return pytest.mark.parametrize("empty_url", kinds, indirect=True)


def stretched(seconds):
    """A time limit, made longer only while other work leaves this test a part of a core."""
    return seconds * max(1, os.getloadavg()[0] / os.cpu_count())


def write_host(code, name="host"):
    """A module in the current folder that has `layer` and `scenario`, and then runs `code`."""
    path = Path(f"{name}.py").absolute()
    path.write_text(PRELUDE + dedent(code))
    return path


def environment(url, mode="SHADOW", **more):
    paths = os.pathsep.join([os.getcwd(), str(ROOT)])
    own = {"DECISION_DATABASE_URL": url, "DECISION_MODE": mode, "PYTHONPATH": paths}
    return os.environ | own | more


def start_host(path, url, mode="SHADOW", *arguments, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, path, *map(str, arguments)]
    return subprocess.Popen(command, env=environment(url, mode), text=True, **pipes | options)


def finish(process, timeout=200):
    """Its output and its log, once it has ended well."""
    try:
        output, log = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, log
    return output, log


def run_host(code, url, mode="SHADOW"):
    return finish(start_host(write_host(code), url, mode))


def stored(db, column="subject"):
    """That column of every record, sorted."""
    with db.read() as connection:
        return sorted(connection.scalars(select(tables.record.c[column])))


def counted(db):
    """The calls in the hourly counts, by reason."""
    cell, count = tables.cell.c, tables.count.c
    query = select(cell.reason, func.sum(count.n)).join_from(
        tables.count, tables.cell, cell.id == count.cell_id
    )
    with db.read() as connection:
        own = query.where(count.tally == CALLS, cell.workspace != POOLED)
        rows = connection.execute(own.group_by(cell.reason))
        return +Counter({reason: int(calls) for reason, calls in rows})
