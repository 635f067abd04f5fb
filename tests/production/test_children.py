"""`evaluate-in: process` in the hosts that people run."""

import os
import signal
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.hosts import counted, environment, finish, on, start_host, stored
from tests.support.needs import eventually, free_port, module, program
from tests.support.servers import running
from tests.support.workers import evaluators, write_shop

pytestmark = on("sqlite")

SCENARIO = """
def rule(request):
    if request.subject == "hangs":
        Path("hanging").touch()
        ctypes.PyDLL(None).sleep(600)
    Path(f"{request.subject}.parent").write_text(str(os.getppid()))
    return "new"

layer = new_layer(evaluate_in="process")
scenario = layer.scenario("S", WAY, rule=rule)
"""
APP = """
scenario.decide("old", subject="import")
layer.flush(200)

def application(environ, start_response):
    scenario.decide("old", subject=environ["PATH_INFO"][1:])
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]
"""
SERVERS = {
    "gunicorn": "gunicorn --preload --timeout 300 --bind {address} shop:application",
    "gevent": "gunicorn --worker-class gevent --timeout 300 --bind {address} shop:application",
    "uwsgi": "uwsgi --master --http-socket {address} --wsgi-file shop.py --enable-threads",
}


def evaluates_and_leaves_no_orphan(db, call):
    call("a")
    eventually(lambda: "a" in stored(db), timeout=200)
    host = int(Path("a.parent").read_text())
    call("hangs")
    eventually(Path("hanging").exists, timeout=200)
    [child] = [pid for pid in evaluators() if _parent(pid) == host]
    assert len([fd for fd in Path(f"/proc/{child}/fd").iterdir() if _is_socket(fd)]) == 1
    os.kill(host, signal.SIGKILL)
    eventually(lambda: child not in evaluators())
    return host


def _parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def _is_socket(descriptor):
    return str(descriptor.readlink()).startswith("socket:")


@pytest.mark.parametrize("server", SERVERS)
def test_a_web_worker_has_its_own_child_which_dies_with_it(server, db, database_url):
    patch = "import gevent.monkey; gevent.monkey.patch_all()" * (server == "gevent")
    write_shop(patch + SCENARIO + APP, database_url)
    address, pids = f"127.0.0.1:{(port := free_port())}", set()
    name, *arguments = SERVERS[server].format(address=address).split()

    def get(subject):
        with urlopen(f"http://{address}/{subject}", timeout=200) as response:
            pids.add(int(response.read()))

    with running([program(name), *arguments], "log", port=port, env=environment(database_url)):
        assert {evaluates_and_leaves_no_orphan(db, get)} == pids
        assert stored(db) == ["a", "import"]
    eventually(lambda: not evaluators())


def test_a_child_of_celerys_prefork_has_its_own_child_which_dies_with_it(db, database_url):
    celery, port = module("celery"), free_port()
    broker = f"redis://127.0.0.1:{port}"
    task = "@app.task(name='route')\ndef route(subject): scenario.decide('old', subject=subject)"
    write_shop(
        f"{SCENARIO}import celery\napp = celery.Celery(broker={broker!r})\n{task}", database_url
    )
    redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    worker = [sys.executable, "-m", "celery", "-A", "shop", "worker", "-c", 1, "--without-mingle"]
    with (
        running(redis, "redis.log", port=port),
        running(worker, "worker.log", env=environment(database_url)),
        celery.Celery(broker=broker, set_as_current=False) as client,
    ):
        evaluates_and_leaves_no_orphan(db, lambda subject: client.send_task("route", [subject]))


def test_a_script_is_imported_without_its_main_part_and_its_exit_counts_every_call(
    db, database_url
):
    main = """
from dataclasses import dataclass

@dataclass
class Order:
    total: int

def at_exit():
    scenario.decide("old", subject="flushed", facts={"order": Order(1)})
    layer.flush(200)
    scenario.decide("old", subject="hangs")

if __name__ == "__main__":
    import atexit
    print("main")
    scenario.decide("old", subject="first")
    layer.flush(200)
    atexit.register(at_exit)
"""
    output, log = finish(start_host(write_shop(SCENARIO + main, database_url), database_url))
    assert output == "main\n" and "abandoned 1 calls" in log
    assert stored(db) == ["first", "flushed"] and counted(db) == {"PROPOSED": 2, "DROPPED": 1}
    assert not evaluators()


@pytest.mark.parametrize("guard", ["if True:", "if __name__ == '__main__':"])
def test_a_script_that_a_child_could_not_import_is_refused_with_the_fix(guard, database_url):
    code = f"{guard} new_layer(evaluate_in='process').scenario('S', WAY)"
    process = start_host(write_shop(code, database_url), database_url)
    assert 'above `if __name__ == "__main__":`' in process.communicate(timeout=200)[1]


@pytest.mark.parametrize("place", ["views", "ready"])
def test_a_child_sets_up_the_django_project(place, db, database_url):
    module("django")
    declare = """
from decision import Choice
from decision.contrib.django import layer_from_settings

def rule(request):
    return request.facts["order"].way()

def declare():
    global scenario
    scenario = layer_from_settings().scenario("S", Choice("Way?", ["old", "new"]), rule=rule)
"""
    files = {
        "settings.py": "INSTALLED_APPS = ['shop.apps.Shop']\n"
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'shop.db'}}\n"
        "DECISION = {'evaluate-in': 'process', 'timeout-ms': 60000}",
        "shop/__init__.py": "",
        "shop/models.py": "from django.db import models\nclass Order(models.Model):\n"
        "    total = models.IntegerField()\n"
        "    def way(self): return 'new' if self.total > 9 else None",
        "shop/apps.py": "from django.apps import AppConfig\nclass Shop(AppConfig):\n"
        "    name = 'shop'\n"
        + "    def ready(self): from shop import views; views.declare()"
        * (place == "ready"),
        "shop/views.py": "from shop.models import Order"
        + declare
        + "declare()" * (place == "views"),
        "manage.py": "import os, django\nos.environ['DJANGO_SETTINGS_MODULE'] = 'settings'\n"
        "django.setup()\nfrom shop.views import Order, scenario\n"
        "scenario.decide('old', facts={'order': Order(total=10)})\nscenario.layer.flush(200)",
    }
    Path("shop").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    _, log = finish(start_host("manage.py", database_url))
    assert counted(db) == {"PROPOSED": 1}, log
