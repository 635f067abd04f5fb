"""Management commands that import a project whose code calls `layer.ready()`."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

from decision.store import catalog
from decision.store.schema import open_store
from tests.support.hosts import environment
from tests.support.needs import module

SETTINGS = """
INSTALLED_APPS = ["decision.contrib.django", "desk"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "desk.db"}}
DECISION = {"database-url": %r, "timeout-ms": 60_000, "store-timeout-ms": 60_000}
"""
MODELS = """
from decision import Choice
from decision.contrib.django import layer_from_settings

layer = layer_from_settings()
way = layer.scenario("S", Choice("Which?", ["old", "new"]), rule=lambda r: "new", version=%d)
assert layer.ready(60)
"""
CALL = "from desk.models import way; print(way.decide('old', subject=1).value)"


def test_a_command_deploys_its_code_only_by_making_a_call(database_url, tmp_path):
    module("django")
    Path("desk").mkdir()
    Path("settings.py").write_text(SETTINGS % database_url)
    own = environment("", DJANGO_SETTINGS_MODULE="settings", PYTHONDONTWRITEBYTECODE="1")
    variables = {name: value for name, value in own.items() if not name.startswith("DECISION")}

    def manage(version, *words):
        """Each in a new container, with a temporary folder of its own."""
        Path("desk/models.py").write_text(MODELS % version)
        (folder := tmp_path / f"tmp{len([*tmp_path.iterdir()])}").mkdir()
        command, env = [sys.executable, "-m", "django", *words], variables | {"TMPDIR": str(folder)}
        done = subprocess.run(command, env=env, text=True, capture_output=True, timeout=200)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.split()[-1]

    def deployed():
        with closing(open_store(database_url)) as db:
            return catalog.current(db, "S").name

    assert manage(1, "shell", "-c", CALL) == "old"
    manage(1, "decision", "rollout", "S", "--percent", "100", "--force", "--reason", "test")
    assert manage(1, "shell", "-c", CALL) == "new"
    manage(2, "migrate")
    assert deployed() == "1"
    assert manage(2, "shell", "-c", CALL) == "old"
    assert deployed() == "2"
