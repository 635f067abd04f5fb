import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import ROOT

FILES = {
    "settings.py": """
INSTALLED_APPS = ["shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}}
DECISION = {"database-url": "sqlite:///live.db"}
""",
    "shop/__init__.py": "",
    "shop/models.py": """
from decision import Boolean
from decision.contrib.django import layer_from_settings

layer = layer_from_settings()
approval = layer.scenario("S", Boolean("Approve?"))
""",
    "shop/tests.py": """
from django.test import SimpleTestCase, TestCase
from shop.models import approval, layer

def outcomes(subject):
    layer.flush()
    return [record.outcome for record in layer.records("S") if record.subject == subject]

class WithDatabase(TestCase):
    def test_outcome(self):
        with self.captureOnCommitCallbacks(execute=True):
            approval.decide(True, subject="a").applied()
        self.assertEqual(outcomes("a"), ["OBSERVED"])

class Without(SimpleTestCase):
    def test_record(self):
        approval.decide(True, subject="b")
        self.assertEqual(outcomes("b"), ["PENDING"])
""",
    "manage.py": """
import django
from django.core.management import execute_from_command_line

if __name__ == "__main__":
    django.setup()
    from shop.models import approval
    approval.decide(True, subject="at import")
    execute_from_command_line()
""",
    "own_runner.py": """
import sys, django
from django.test.runner import DiscoverRunner

django.setup()
sys.exit(DiscoverRunner().run_tests(sys.argv[1:]))
""",
}


def run(command):
    Path("shop").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    variables = {"PYTHONPATH": str(ROOT), "DJANGO_SETTINGS_MODULE": "settings"}
    done = subprocess.run(
        [sys.executable, *command.split()],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("command", "tests"),
    [
        ("manage.py test", 2),
        ("manage.py test --parallel 2", 2),
        ("own_runner.py shop", 2),
        ("own_runner.py shop.tests.Without", 1),
    ],
)
def test_a_test_run_records_in_memory_and_never_touches_the_live_store(command, tests):
    assert f"Ran {tests} test" in run(command)
    assert not list(Path().glob("live.db*"))


def test_any_other_command_uses_the_live_store():
    run("manage.py check")
    assert Path("live.db").exists()
