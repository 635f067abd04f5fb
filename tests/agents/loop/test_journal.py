import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from decision import InputError
from decision.agents.loop import (
    Candidate,
    Parameter,
    read_journal,
)
from tests.support.loops import SECRET, Counter, ending, first_option, raising
from tests.support.needs import ROOT, eventually


def test_ctrl_c_reaches_the_caller(rig):
    with pytest.raises(KeyboardInterrupt):
        rig.run(Counter().task({"execute": raising(KeyboardInterrupt())}), journal="journal")
    assert read_journal("journal")[-1]["event"] == "executing"


def test_the_journal_is_private_and_synced_before_each_execution(either, monkeypatch):
    counter, synced, fsync = Counter(), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(read_journal("journal")) or fsync(fd))

    def add(item):
        assert synced[-1][-1]["event"] == "executing"
        return counter.tool.execute(item)

    assert either.run(counter.task({"execute": add}), journal="journal").status == "done"
    assert stat.S_IMODE(os.stat("journal").st_mode) == 0o600
    events = [entry["event"] for entry in read_journal("journal")]
    assert events == ["started", *["executing", "executed"] * 2, "ended"]


def test_the_journal_overwrites_nothing_and_follows_no_link(rig):
    Path("taken").write_text("mine")
    Path("link").symlink_to("elsewhere")
    for path in ("taken", "link"):
        with pytest.raises(InputError, match="File exists"):
            rig.run(Counter().task(), journal=path)
    assert (Path("taken").read_text(), Path("elsewhere").exists(), rig.asked) == ("mine", False, [])


def test_nothing_executes_once_the_journal_cannot_be_written(rig, monkeypatch):
    def fill_the_disk(request):
        monkeypatch.setattr(os, "fsync", raising(OSError(28, "No space left on device")))
        return first_option(request)

    counter = Counter()
    result = rig.run(counter.task(), fill_the_disk, journal="journal")
    assert (ending(result), counter.added) == ("failed/journal_error", [])


HANGS_IN_A_TOOL = """
import pathlib, time
from decision import DecisionLayer
from decision.agents.loop import DecisionLoop, Task, Tool

settings = {"mode": "ACTIVE", "provider": "p", "timeout-ms": 20000, "store-timeout-ms": 20000}
layer = DecisionLayer(settings, providers={"p": lambda request: "hang"})
loop = DecisionLoop(layer)
layer.ready(timeout=20)
tool = Tool("hang", "", lambda: pathlib.Path("inside").touch() or time.sleep(60))
loop.run(Task(goal="g", tools=[tool], observe=dict, verify=bool), journal="journal")
"""


def test_after_kill_9_the_journal_shows_what_may_have_run():
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", HANGS_IN_A_TOOL], env=environment) as process:
        try:
            eventually(Path("inside").exists, timeout=60)
        finally:
            process.send_signal(signal.SIGKILL)
    with open("journal", "a") as journal:
        journal.write(json.dumps({"event": "executed"})[:-3])
    started, last = read_journal("journal")
    assert (started["goal"], last["event"], last["tool"]) == ("g", "executing", "hang")


def test_a_file_that_is_no_journal_is_named():
    Path("notes.txt").write_text("some notes\n")
    with pytest.raises(InputError, match=r"notes\.txt is not a journal"):
        read_journal("notes.txt")


def test_raw_results_reach_later_steps_and_the_journal_and_no_provider(either):
    counter = Counter()

    def offer(bound, results):
        value = results[-1].result["raw"] if results else "first"
        return [Candidate("one", "the only one", value)]

    task = counter.task(
        {"parameters": {"item": Parameter("Which?", offer)}},
        observe=lambda results: [f"{one.step} {one.tool}" for one in results],
        verify=lambda results=counter.added: results == ["first", SECRET],
    )
    result = either.run(task, journal="journal")
    assert (ending(result), either.asked[-1].facts["observation"]) == ("done/verified", ["1 add"])
    kept = [event["result"] for event in read_journal("journal") if event["event"] == "executed"]
    assert kept == [{"raw": SECRET, "count": 1}, {"raw": SECRET, "count": 2}]
    assert SECRET not in repr([result, [dict(request.facts) for request in either.asked]])


class Unprintable:
    __repr__ = raising(RuntimeError())


@pytest.mark.parametrize(
    ("raw", "kept"),
    [([b"x"], ["b'x'"]), ({(1,): float("nan")}, "{(1,): nan}"), (Unprintable(), "<Unprintable>")],
    ids=["bytes", "odd keys", "no repr"],
)
def test_a_result_that_is_not_json_does_not_end_the_run(rig, raw, kept):
    tool = {"execute": lambda item: raw, "result_context": lambda result: None}
    result = rig.run(Counter().task(tool, verify=lambda results: bool(results)), journal="journal")
    assert (ending(result), read_journal("journal")[-2]["result"]) == ("done/verified", kept)
