"""Runs the example backends as their users would."""

import os
import subprocess
import sys
from contextlib import contextmanager

import httpx

from tests.support.needs import ROOT, eventually, free_port
from tests.support.servers import running


def environment(**variables):
    patient = {"DECISION_TIMEOUT_MS": "10000", "DECISION_STORE_TIMEOUT_MS": "20000"}
    return os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}."} | patient | variables


def run_module(*arguments, **variables):
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def serving(command, **variables):
    """A client of the server. `command` is a module and its arguments, with `{port}` in them."""
    port = free_port()
    arguments = [sys.executable, "-m", *command.format(port=port).split()]
    # A new connection for each request, so that every worker gets some.
    options = {"timeout": 120, "trust_env": False, "headers": {"Connection": "close"}}
    with (
        running(arguments, f"server-{port}.log", port=port, env=environment(**variables)) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
    ):
        yield client
        server.terminate()
        eventually(lambda: server.poll() is not None, timeout=60)
