import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from decision import InputError
from decision.agents.json_text import compact
from decision.agents.progress import Progress, ProgressLedger
from decision.agents.progress_tool import GET_PROGRESS, get_progress
from decision.agents.run import Incomplete
from decision.agents.tokens import estimate_tokens

texts = st.text(max_size=30) | st.builds(
    str.__mul__, st.sampled_from(["\x01", '"\\', "进", "😀", "word ", " "]), st.integers(1, 700)
)
entries = st.lists(st.tuples(texts.filter(str.strip), st.sampled_from(Progress), texts, texts))


def ledger_of(rows):
    ledger = ProgressLedger()
    for key, status, label, note in rows:
        ledger.set(key, status, label=label, note=note)
    return ledger


def numbered(count):
    return ledger_of((f"stage-{n}", "PENDING", "", "") for n in range(count))


def read(ledger, **arguments):
    result = get_progress(ledger, json.dumps(arguments))
    assert len(result) <= 2400
    return json.loads(result)


def pages(ledger, **arguments):
    offset = 0
    while offset is not None:
        yield (page := read(ledger, offset=offset, **arguments))
        offset = page["next_offset"]


@settings(max_examples=200)
@given(entries, st.lists(texts, max_size=2, unique=True), st.integers(0, 4000))
def test_a_projection_keeps_to_its_budget_and_never_shortens_a_constraint(rows, pins, quota):
    ledger = ledger_of(rows)
    for constraint in pins:
        ledger.pin(constraint)
    try:
        projection = ledger.projection(quota)
    except Incomplete as end:
        assert end.code == "CONTEXT_OVERFLOW"
        assert estimate_tokens(json.dumps(pins, ensure_ascii=False)) + 250 > quota
        return
    shown = json.loads(projection)
    assert estimate_tokens(projection) <= quota
    assert estimate_tokens(compact(shown | {"constraints": []})) <= 2000
    assert shown["constraints"] == pins
    statuses = [entry["status"] for entry in shown["entries"]]
    assert statuses == sorted((e.status for e in ledger), key=list(Progress).index)[: len(statuses)]
    for status in Progress:
        assert shown["totals"][status] == sum(entry.status is status for entry in ledger)
        assert shown["omitted"][status] == shown["totals"][status] - statuses.count(status)


def test_a_blocked_entry_is_shown_first_among_ten_thousand():
    ledger = numbered(10_000)
    ledger.set("stage-9000", "blocked", note="no access")
    projection = ledger.projection(50_000)
    assert 1900 < estimate_tokens(projection) <= 2000
    first = json.loads(projection)["entries"][0]
    assert first == {"index": 9000, "status": "BLOCKED", "key": "stage-9000", "note": "no access"}


def test_previews_are_cut_and_say_so():
    [entry] = json.loads(ledger_of([("k" * 81, "DONE", "l" * 100, "n" * 121)]).projection())[
        "entries"
    ]
    assert [len(entry[name]) for name in ("key", "label", "note")] == [80, 100, 120]
    assert entry["cut"] == ["key", "note"]


@given(entries.filter(len), st.none() | st.integers(50, 2000), st.booleans())
def test_chunks_reassemble_any_field_exactly(rows, limit, by_key):
    ledger = ledger_of(rows[:2])
    for index, entry in enumerate(ledger):
        which = {"key": entry.key} if by_key else {"index": index}
        for field in ("key", "label", "note"):
            chunks = [page["text"] for page in pages(ledger, field=field, limit=limit, **which)]
            assert "".join(chunks) == getattr(entry, field)
            assert max(map(len, chunks)) <= min(limit or 256, 512)


@given(entries, st.none() | st.integers(1, 50))
def test_pages_list_every_entry_once(rows, limit):
    ledger = ledger_of(rows)
    listed = [entry for page in pages(ledger, limit=limit) for entry in page["entries"]]
    assert listed == [entry.preview(index) for index, entry in enumerate(ledger)]


def test_the_most_escaped_entry_still_fits_a_page():
    ledger = ledger_of([("\x01" * 999, "IN_PROGRESS", "\x01" * 999, "\x01" * 999)])
    assert len(read(ledger)["entries"]) == 1


def test_a_page_has_ten_entries_and_at_most_twenty():
    assert [len(read(numbered(50), limit=n)["entries"]) for n in (None, 99)] == [10, 20]


def test_the_version_shows_that_indexes_have_moved():
    ledger = numbered(3)
    version = read(ledger)["version"]
    ledger.remove("stage-0")
    assert read(ledger, index=1, version=version)["error"] == "VERSION_CHANGED"
    assert read(ledger, index=1, field="key")["text"] == "stage-2"
    assert [entry["index"] for entry in json.loads(ledger.projection())["entries"]] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ('{"conversation_id": "another"}', "INVALID_ARGUMENTS"),
        (json.dumps({"x" * 9000: 1}), "INVALID_ARGUMENTS"),
        ('{"index": true}', "INVALID_ARGUMENTS"),
        ('{"offset": -1}', "INVALID_ARGUMENTS"),
        ('{"key": "stage-0", "index": 0}', "INVALID_ARGUMENTS"),
        ('{"field": "note"}', "INVALID_ARGUMENTS"),
        ("[", "INVALID_ARGUMENTS"),
        ('{"key": "\ud800"}', "INVALID_ARGUMENTS"),
        ('{"key": "missing"}', "NOT_FOUND"),
        ('{"index": 3}', "NOT_FOUND"),
    ],
    ids=range(10),
)
def test_bad_arguments_give_a_short_error_and_change_nothing(arguments, error):
    ledger = numbered(3)
    before = ledger.to_dict()
    result = get_progress(ledger, arguments)
    assert json.loads(result)["error"] == error
    assert len(result) < 300
    assert ledger.to_dict() == before


def test_the_tool_cannot_name_a_conversation():
    names = GET_PROGRESS["function"]["parameters"]["properties"]
    assert set(names) == {"key", "index", "field", "offset", "limit", "version"}


@pytest.mark.parametrize(
    ("key", "status", "note"), [(" ", "DONE", ""), ("a", "OVER", ""), ("a", "DONE", "\ud800")]
)
def test_a_bad_entry_is_refused_and_changes_nothing(key, status, note):
    ledger = ledger_of([("a", "PENDING", "label", "note")])
    before = ledger.projection()
    with pytest.raises(InputError):
        ledger.set(key, status, note=note)
    assert ledger.projection() == before


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.sampled_from(Progress))))
def test_a_stored_ledger_comes_back_the_same(updates):
    ledger = ProgressLedger()
    ledger.pin("不要删除文件")
    for key, status in updates:
        ledger.set(key, status, note=key)
    restored = ProgressLedger.from_dict(json.loads(json.dumps(ledger.to_dict())))
    assert list(restored) == list(ledger)
    assert restored.projection() == ledger.projection()


def test_an_unpinned_constraint_is_no_longer_shown():
    ledger = ProgressLedger()
    ledger.pin("a")
    ledger.unpin("a")
    assert json.loads(ledger.projection())["constraints"] == []


@pytest.mark.parametrize("quota", [None, 8000])
def test_a_long_constraint_takes_no_room_from_the_entries(quota):
    ledger = ProgressLedger()
    for number in range(500):
        ledger.set(f"step {number}", "PENDING")
    entries = json.loads(ledger.projection(quota))["entries"]
    ledger.pin("字" * 3300)
    shown = json.loads(ledger.projection(quota))
    assert (shown["constraints"], shown["entries"]) == (["字" * 3300], entries)
    with pytest.raises(Incomplete, match="raise the quota"):
        ledger.projection(3000)
