"""A version follows the code that a rule uses in the project's other modules."""

import importlib
import sys
from itertools import count
from pathlib import Path
from unittest import mock

import pytest

from decision.core.reach import reach

FILES = {
    "shop/__init__.py": "from .limits import limit as exported\nfrom . import limits",
    "shop/limits.py": '''
from .tables import *

def limit():
    """In cents."""
    return 5 + RATES["eu"]

def unused():
    return 7

class Base:
    def floor(self):
        return 11

class Pricer(Base):
    FEE = 2

    def __init__(self):
        self.tax = 3

    def price(self):
        return self.FEE + self.tax + self.floor() + limit()

    def legacy(self):
        return 13
''',
    "shop/tables.py": 'RATES = {"eu": 17}\nRATES.update(us=19)\nOTHER = 23',
    "site-packages/vendored.py": "def rate():\n    return 29",
    "beside.py": "def rate():\n    return 31",
    "beside-1.0.dist-info/RECORD": "beside.py,,",
}
FUNCTIONS = [
    "from shop.limits import limit\nrule = lambda r: limit()",
    "from shop import exported\ndef helper(): return exported()\ndef rule(r): return helper()",
    "import shop.limits\ndef rule(r): return shop.limits.limit()",
    "import shop.limits as l\ndef rule(r): return l.limit()",
    "def rule(r):\n from shop import limits\n return limits.limit()",
    "def make():\n from shop import limits\n return lambda r: limits.limit()\nrule = make()",
    "from shop.limits import *\nimport functools\n@functools.cache\ndef rule(r): return limit()",
    "from shop import limits\nTABLE = {'a': limits.limit}\ndef rule(r): return TABLE['a']()",
    "from shop.limits import limit\nexec('def rule(r): return limit()')",
]
CLASSES = [
    "from shop.limits import Pricer\ndef rule(r): return Pricer().price()",
    "from shop.limits import Pricer\npricer = Pricer()\ndef rule(r): return pricer.price()",
    "from shop.limits import Pricer\nrule = (lambda one: lambda r: one.price())(Pricer())",
    "from shop.limits import Pricer\nclass R:\n def __init__(self): self.p = Pricer()\n"
    " def __call__(self, r): return self.p.price()\nrule = R()",
    "from shop.limits import Pricer\nclass R(Pricer):\n"
    " def rule(self, r): return self.price()\nrule = R().rule",
]


@pytest.fixture
def hashed(tmp_path, monkeypatch):
    """Each call writes the project to a new folder, with one edit, and imports it afresh."""
    numbers = count()

    def measure(program, old="", new="", first=()):
        root = tmp_path / f"project{next(numbers)}"
        assert not old or any(old in text for text in FILES.values())
        for name, text in (FILES | {"host.py": program}).items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text.replace(old, new) if old else text)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(root)
            patch.syspath_prepend(root / "site-packages")
            try:
                modules = [importlib.import_module(name) for name in (*first, "host")]
                return reach([modules[-1].rule])
            finally:
                for name in [*sys.modules]:
                    if name.partition(".")[0] in ("shop", "host", "vendored", "beside"):
                        del sys.modules[name]

    return measure


@pytest.mark.parametrize("program", FUNCTIONS + CLASSES)
def test_what_is_used_counts_and_the_rest_does_not(hashed, program):
    before = hashed(program)
    used = ["5", "17", "19", *(["= 2\n", "= 3", "11"] if program in CLASSES else [])]
    for old in used:
        assert hashed(program, old, old.replace(old.strip("= \n"), "99")) != before, old
    for old in ["return 7", "return 13", "= 23", "In cents."]:
        assert hashed(program, old, old + "0") == before, old


def test_the_hash_does_not_depend_on_what_was_imported_and_imports_nothing(hashed):
    program = FUNCTIONS[4]
    assert hashed(program) == hashed(program, first=["shop.tables", "shop.limits"])
    assert hashed(program, "OTHER = 23", "raise SystemExit") == hashed(program)


def test_installed_packages_and_this_library_stay_out(hashed):
    program = (
        "import json, vendored, beside, pydantic, decision\nfrom decision import Proposal\n"
        "def rule(r): return Proposal(json.dumps(vendored.rate() + beside.rate()), decision.Score)"
    )
    assert hashed(program + " or pydantic.BaseModel") is None


def test_a_class_of_its_own_file_counts(hashed):
    program = "class Limits:\n    HIGH = {}\ndef rule(r): return Limits.HIGH"
    assert hashed(program.format(1)) != hashed(program.format(2))


@pytest.mark.parametrize("name", ['"legacy"', "r.name"])
def test_a_method_that_is_reached_by_getattr_counts(hashed, name):
    program = "from shop.limits import call, Pricer\ndef rule(r): return call(Pricer(), r)"
    helper = f"def call(one, r):\n    return getattr(one, {name})()\ndef unused"
    with_helper = {"shop/limits.py": FILES["shop/limits.py"].replace("def unused", helper)}
    with mock.patch.dict(FILES, with_helper):
        assert hashed(program, "return 13", "return 14") != hashed(program)


def test_modules_that_import_each_other_end(hashed):
    circle = "def other():\n    from .limits import limit\n    return limit()\nRATES[0] = other"
    assert hashed(FUNCTIONS[0], "OTHER = 23", circle) != hashed(FUNCTIONS[0])
