import functools
import itertools
import os
import runpy
import subprocess
import sys

import pytest

from decision import Boolean
from decision.core.fingerprint import fingerprint

RULE = """
def limit():
    return 5

def rule(request):
    return request.facts["n"] > limit() and request.evidence in {"a", "b", "c"}
"""


@pytest.fixture
def of_source(tmp_path):
    numbers = itertools.count()

    def measure(source):
        path = tmp_path / f"rules{next(numbers)}.py"
        path.write_text(source)
        return fingerprint(runpy.run_path(str(path))["rule"])

    return measure


def test_comments_docstrings_and_layout_do_not_count(of_source):
    restyled = RULE.replace("(request):\n", '(\n request,\n):\n    """Why."""\n    # Note.\n')
    assert of_source("\n\n" + restyled.replace('"n"', "'n'")) == of_source(RULE)


@pytest.mark.parametrize(("old", "new"), [(">", ">="), ('"c"', '"d"'), ("return 5", "return 6")])
def test_a_change_to_the_function_or_its_helper_counts(of_source, old, new):
    assert of_source(RULE.replace(old, new)) != of_source(RULE)


def test_lambdas_on_one_line_are_told_apart():
    one, other, same = (lambda r: r > 1), (lambda r: r > 2), (lambda r: r > 1)
    assert fingerprint(one) == fingerprint(same) != fingerprint(other)


def test_constants_that_are_closed_over_or_bound_count_and_mutable_state_does_not():
    def above(limit, seen):
        return lambda request: seen.append(request) or request > limit

    assert fingerprint(above(1, [])) == fingerprint(above(1, ["x"])) != fingerprint(above(2, []))
    assert fingerprint(functools.partial(above, 1)) != fingerprint(functools.partial(above, 2))


def test_it_is_the_same_under_any_hash_seed_even_with_no_source():
    program = f"{RULE}\nfrom decision.core.fingerprint import *\nprint(fingerprint(rule))"
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(printed) == 1


MODULE = """
import functools, os, re
from decision.core.fingerprint import fingerprint

LIMIT: int = 5
WORDS = ["refund", os.urandom(4).hex()]
PATTERN = re.compile("|".join(map(str, WORDS)))
UNRELATED = text = 1

class Rules:
    def judge(self, request):
        return self.large(request.text) or later(request)

    @staticmethod
    def large(text):
        return len(text) > LIMIT

    def unused(self):
        return 7

found = fingerprint(Rules().judge)

@functools.cache
def later(request, start=0):
    return PATTERN.search(request.text, start)
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("int = 5", "int = 6", True),
        ('"refund"', '"charge"', True),
        ("> LIMIT", ">= LIMIT", True),
        ("PATTERN.search", "PATTERN.match", True),
        ("start=0", "start=1", True),
        ("LIMIT: int =", "LIMIT =", False),
        ("text = 1", "text = 2", False),
        ("return 7", "return 8", False),
    ],
)
def test_all_that_it_uses_of_its_own_file_counts_wherever_it_stands(tmp_path, old, new, counts):
    found = set()
    for name, source in (("old.py", MODULE), ("new.py", MODULE.replace(old, new))):
        (tmp_path / name).write_text(source)
        found.add(runpy.run_path(str(tmp_path / name))["found"])
    assert len(found) == 1 + counts


def test_a_wrapped_function_counts_as_the_code_that_it_wraps(make_layer):
    def legacy(n):
        return n > 1

    def falling_back_on(function):
        return fingerprint(lambda request: function(request.facts["n"]))

    scenario = make_layer().scenario("S", Boolean("Yes?"))
    assert falling_back_on(scenario.wrap(legacy)) == falling_back_on(legacy)
