import pytest
from click.testing import CliRunner

from decision.cli.main import main
from decision.core.notes import MOST_KEYS, OTHER, NoteKind
from decision.store.db.errors import ConnectionLostError
from decision.store.write.notes import NoteInserter
from tests.support.layers import TEAM


@pytest.fixture
def start(make_layer):
    """Gives a new layer, and a function that counts a note in it."""

    def started(**settings):
        layer = make_layer(**settings)
        layer.scenario("S", TEAM, rule=lambda request: "billing")
        recorder = layer._supervisor.running().recorder
        declared = recorder.setup.plans["S"].main
        return layer, lambda key, workspace="default": recorder.note(
            declared, workspace, NoteKind.LEGACY_ERROR, key
        )

    return started


def counts(layer, **where):
    return {note.key: note.count for note in layer.report("S", **where).notes}


def test_notes_add_up_by_workspace(start, database_url):
    layer, note = start(database_url=database_url)
    for _ in range(2):
        for key, workspace in [("A", "default"), ("a", "default"), ("A", "w"), ("all", "")]:
            note(key, workspace)
        assert layer.flush()
    assert counts(layer) == {"A": 2, "a": 2, "all": 2}
    assert counts(layer, workspace="w") == {"A": 2, "all": 2}
    top = layer.report("S", workspace=None).notes[0]
    assert (top.text, top.count) == ("The legacy function raised A", 4)
    assert top.first_seen < top.last_seen


def test_keys_are_bounded_across_restarts(start):
    for run in range(2):
        layer, note = start()
        for n in range(MOST_KEYS):
            note(f"{run}.{n}")
        assert layer.flush()
    found = counts(layer)
    assert (len(found), found[OTHER]) == (MOST_KEYS + 1, MOST_KEYS)


def test_a_lost_reply_counts_nothing_twice(start, database_url, monkeypatch):
    insert, losses = NoteInserter.insert, [ConnectionLostError("lost")]

    def lose_the_first_reply(*arguments):
        insert(*arguments)
        if losses:
            raise losses.pop()

    monkeypatch.setattr(NoteInserter, "insert", lose_the_first_reply)
    layer, note = start(database_url=database_url)
    note("KeyError")
    assert layer.flush() and not losses
    assert counts(layer) == {"KeyError": 1}


def test_notes_are_shown_as_text(start, tmp_path):
    layer, note = start()
    note("<b>[red]")
    assert layer.flush()
    command = ["report", "S", "--html", "S.html", "--database-url", layer.database.shown_url]
    assert "The legacy function raised <b>[red]" in CliRunner().invoke(main, command).output
    assert "raised &lt;b&gt;[red]" in (tmp_path / "S.html").read_text()
