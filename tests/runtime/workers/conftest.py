import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.support.hosts import environment
from tests.support.needs import eventually, free_port, lacking, module, program
from tests.support.servers import running
from tests.support.workers import imported, write_shop

RABBITMQ = "amqp://guest:guest@127.0.0.1:5672//"

WITH_CELERY = """
from celery import Celery
from decision.contrib.celery import use_celery

app = Celery(broker={url!r}, set_as_current=False)
app.conf.worker_enable_remote_control = False
plain_layer = new_layer

def new_layer(**settings):
    return use_celery(plain_layer(**settings), app)
"""


@pytest.fixture
def stack():
    with ExitStack() as held:
        yield held


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path / 'decision.db'}"


@contextmanager
def redis_at(port):
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with running(command, "redis.log", port=port) as process:
        yield process


@contextmanager
def _own_queue_in_rabbitmq(name):
    with module("kombu").Connection(RABBITMQ, connect_timeout=20) as connection:
        try:
            connection.connect()
        except Exception:
            lacking("RabbitMQ on 127.0.0.1:5672")
        try:
            yield
        finally:
            connection.default_channel.queue_delete(name)
            connection.default_channel.exchange_delete(name)


@pytest.fixture
def broker(request, stack, monkeypatch):
    """A Redis of the test's own, or a queue of its own in the machine's RabbitMQ."""
    module("celery")
    monkeypatch.setattr("decision.contrib.celery_broker._WAIT_S", 60)
    monkeypatch.setattr("decision.runtime.workers.broker_lane.BrokerLane.linger_s", 0)
    monkeypatch.setattr("decision.runtime.workers.lane._REST_S", 0.05)
    queue, port = f"decision-shadow-test-{uuid4().hex}", free_port()
    if getattr(request, "param", "redis") == "rabbitmq":
        stack.enter_context(_own_queue_in_rabbitmq(queue))
        url, server = RABBITMQ, None
    else:
        url, server = f"redis://127.0.0.1:{port}", stack.enter_context(redis_at(port))

    def start_worker(name="shop", *options, level="INFO"):
        log = Path(f"worker-{uuid4().hex[:6]}.log")
        command = [sys.executable, "-m", "celery", "-A", name, "worker", "-Q", queue, "-c", 1]
        command += ["--without-mingle", "--without-gossip", "--without-heartbeat", "-l", level]
        variables = environment("", "")
        process = stack.enter_context(running([*command, *options], log, env=variables))
        eventually(lambda: "ready." in log.read_text() or process.poll(), timeout=120)
        assert process.poll() is None, log.read_text()
        return SimpleNamespace(process=process, log=log)

    def write(code, store, name="shop", **settings):
        own = WITH_CELERY.format(url=url)
        settings = {"evaluate_in": "celery", "celery_queue": queue} | settings
        return write_shop(own + dedent(code), store, name, **settings)

    def restart():
        stack.enter_context(redis_at(port))

    return SimpleNamespace(
        url=url, queue=queue, server=server, restart=restart, write=write, start_worker=start_worker
    )


@pytest.fixture
def in_children(stack, store_url):
    """Imports a module of scenarios with `evaluate-in: process`."""

    def make(code, **settings):
        write_shop(code, store_url, **{"evaluate_in": "process"} | settings)
        return stack.enter_context(imported())

    return make


@pytest.fixture
def in_celery(stack, broker, store_url):
    """The same with `evaluate-in: celery`. It starts no worker."""

    def make(code, store=store_url, **settings):
        broker.write(code, store, **settings)
        shop = stack.enter_context(imported())
        stack.callback(shop.app.close)
        return shop

    return make
