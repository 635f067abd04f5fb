"""A Django project whose models declare a scenario, so that every command imports it."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.hosts import environment
from tests.support.needs import free_port, module, program
from tests.support.servers import running

FILES = {
    "settings.py": """
INSTALLED_APPS = ["decision.contrib.django", "desk"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "desk.db"}}
DECISION = {"evaluate-in": "celery", "timeout-ms": 60_000, "capture": True}
CELERY_BROKER_URL = "redis:"
""",
    "tasks.py": """
from celery import Celery

app = Celery()
app.config_from_object("django.conf:settings", namespace="CELERY")
""",
    "desk/models.py": """
from django.db import models
from decision import Choice
from decision.contrib.celery import use_celery
from decision.contrib.django import layer_from_settings
from tasks import app

class Ticket(models.Model):
    text = models.TextField()

layer = use_celery(layer_from_settings(), app)
way = layer.scenario("S", Choice("Which?", ["old", "new"]), rule=lambda r: r.facts["ticket"].text)
layer.ready()
""",
}
CALL = """
from desk.models import Ticket, layer, way
way.decide("old", facts={"ticket": Ticket(text="new")})
assert layer.flush(120)
print([one.effective for one in layer.records("S")])
"""


@pytest.fixture
def project(tmp_path):
    module("django"), module("celery")
    port = free_port()
    Path("desk").mkdir()
    for name, code in FILES.items():
        Path(name).write_text(code.replace("redis:", f"redis://127.0.0.1:{port}"))
    own = environment("", DJANGO_SETTINGS_MODULE="settings", PYTHONDONTWRITEBYTECODE="1")
    return port, {name: value for name, value in own.items() if not name.startswith("DECISION")}


def test_its_worker_evaluates_and_its_doctor_sees_a_deploy_that_would_end_a_rollout(project):
    port, variables = project

    def manage(*words, code=0):
        command = [sys.executable, "-m", "django", *words]
        done = subprocess.run(command, env=variables, text=True, capture_output=True, timeout=200)
        assert done.returncode == code, done.stdout + done.stderr
        return " ".join(done.stdout.split())

    redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    worker = [sys.executable, "-m", "celery", "-A", "tasks", "worker", "-Q", "decision-shadow"]
    with (
        running(redis, "redis.log", port=port),
        running([*worker, "-c", 1, "--without-mingle"], "worker.log", env=variables),
    ):
        assert manage("shell", "-c", CALL).endswith("['new']")

    assert "Cases 1" in manage("decision", "backtest", "desk.models:way")
    manage("decision", "rollout", "S", "--percent", "50", "--force", "--reason", "test")
    assert "keeps its rollout" in manage("decision", "doctor", "desk.models")
    models = Path("desk/models.py")
    models.write_text(models.read_text().replace('["ticket"].text', '["ticket"].text.lower()'))
    assert "would end its rollout" in manage("decision", "doctor", "desk.models", code=1)
    with closing(sqlite3.connect("decision.db")) as connection:
        assert len(connection.execute("SELECT * FROM decision_version").fetchall()) == 1
