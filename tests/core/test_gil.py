from contextvars import Context
from itertools import count
from types import SimpleNamespace

import pytest

from decision.core import gil


@pytest.fixture
def machine(monkeypatch):
    """Gives way once for each of the times that dropping the GIL takes, and lists the sleeps."""
    now, slept, drops = [0.0], [], []

    def sleep(seconds):
        slept.append(seconds)
        now[0] += seconds

    def drop():
        now[0] += drops.pop() if drops else 0

    monkeypatch.setattr(gil, "perf_counter", lambda: now[0])
    monkeypatch.setattr(gil, "_drop_gil", drop)
    monkeypatch.setattr(gil, "_usual_s", gil._usual_s)
    monkeypatch.setattr(gil, "threads", SimpleNamespace(sleep=sleep))

    def run(times_us, patient=True):
        gil._usual_s = 1e-5
        gil.be_patient(patient)
        for micros in times_us:
            drops[:] = [micros / 1e6]
            gil.give_way()
        return len(slept)

    return lambda *args, **more: Context().run(run, *args, **more)


@pytest.mark.parametrize("usual_us", [0.2, 0.5, 3])
def test_it_sleeps_only_when_dropping_the_gil_woke_someone_on_any_machine(machine, usual_us):
    assert machine([usual_us * n for n in (1, 1.2, 3, 1, 12, 1, 2)]) == 1


def test_it_does_not_sleep_for_a_thread_that_has_had_its_turn(machine):
    assert machine([0.4, 5000]) == 0


def test_a_thread_that_is_not_patient_never_sleeps(machine):
    assert machine([0.4, 6, 6], patient=False) == 0


def test_a_busy_host_uses_up_its_patience(machine):
    assert machine([0.4, *[5000] * 21, 6]) == 0
    assert machine([0.4, *[5000] * 18, 6]) == 1


@pytest.mark.parametrize("size", [0, 1, 16, 17, 100])
@pytest.mark.parametrize("patient_for", [0, 2, 1000])
def test_each_row_comes_once_and_in_order_whenever_patience_ends(size, patient_for):
    def run():
        gil.be_patient(patient_for > 0)
        seen, steps = [], count(1)
        for row in gil.each(range(size)):
            seen.append(row)
            gil.be_patient(next(steps) < patient_for)
        return seen

    assert Context().run(run) == list(range(size))
