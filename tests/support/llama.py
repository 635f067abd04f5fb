"""A real llama.cpp server on loopback, started once per test run. `.ci/llama` installs it.

Its model answers at about chance level: it proves the protocol, not the quality.
"""

import http.client
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.needs import eventually, free_port, lacking

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "decision-ci"
SERVER = CACHE / "llama-cpp" / "bin" / "llama-server"
WEIGHTS = CACHE / "smollm2-135m-instruct.gguf"


class Llama(NamedTuple):
    base_url: str
    model: str = "smollm2"
    context_tokens: int = 2048


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    if not (SERVER.exists() and WEIGHTS.exists()):
        lacking("the llama.cpp server and its model (run .ci/llama)")
    port = free_port()
    served = Llama(f"http://127.0.0.1:{port}/v1")
    log = tmp_path_factory.mktemp("llama") / "server.log"
    command = [SERVER, "--model", WEIGHTS, "--alias", served.model, "--ctx-size"]
    command += [served.context_tokens, "--host", "127.0.0.1", "--port", port]
    # Its threads spin while they wait for each other, which is very slow on a busy machine.
    command += ["--parallel", 1, "--threads", 1, "--jinja"]
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)

    def ready():
        assert process.poll() is None, log.read_text()
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    try:
        eventually(ready, timeout=120)
        yield served
    finally:
        process.kill()
        process.wait()
