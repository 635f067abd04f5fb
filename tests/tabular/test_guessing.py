from pathlib import Path

import pytest

from decision.core.errors import InputError
from decision.tabular.table import Table


def last_of(first, later, **options):
    """`later` comes after the rows that are sampled."""
    Path("t.csv").write_text("id,x\n" + f"1,{first}\n" * 1100 + f'2,"{later}"\n')
    with Table("t.csv") as table:
        return [*map(table.guessing_reader("x", **options), table)][-1]


@pytest.mark.parametrize(
    ("first", "later", "meant"),
    [
        ("12", "12.5", 12.5),
        ("12", "12.0", 12),
        ("12", "1,234", 1234),
        ("12", "0", 0),
        ("1.5", "3", 3.0),
        ("1.5", "12345678901234567891", 12345678901234567891),
        ("+4930123456", "+4930123457", "+4930123457"),
        ("word", "12", "12"),
        ("", "false", False),
        ("NA", "12", 12),
        ("", "007", "007"),
    ],
)
def test_a_late_cell_has_the_value_that_was_meant(first, later, meant):
    found = last_of(first, later)
    assert (found, type(found)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        *(("12", later) for later in ("00123", "+4930123456", "12E3", "true", "A7", "")),
        *(("1.5", "00123"), ("true", "1"), ("true", "N")),
    ],
)
def test_a_late_cell_that_would_be_altered_gets_a_message(first, later):
    with pytest.raises(InputError, match=r"line 1102: x: expected .* annotate the parameter"):
        last_of(first, later)


@pytest.mark.parametrize(("first", "meant"), [("12", None), ("word", "NA")])
def test_na_is_no_value_except_among_text(first, meant):
    assert last_of(first, "NA", optional=True) == meant


@pytest.mark.parametrize("spoilt", ["#DIV/0!", "inf", "$12"])
def test_one_spoilt_cell_does_not_turn_numbers_into_text(spoilt):
    Path("t.csv").write_text(f"id,x\n1,12\n2,{spoilt}\n")
    with Table("t.csv") as table:
        read, (good, bad) = table.guessing_reader("x"), table
        assert read(good) == 12
        with pytest.raises(InputError, match="line 3: x: expected a plain number"):
            read(bad)


def test_nan_in_json_is_a_gap_as_it_is_in_csv(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"n": 1.234}\n{"n": NaN}\n{"n": true}\n')
    with Table(path) as table:
        assert list(map(table.reader("n", float | bool | None), table)) == [1.234, None, True]


@pytest.mark.parametrize("cell", ["#DIV/0!", "inf", "$12"])
def test_a_spoilt_number_is_named_as_one_and_turns_no_column_into_text(tmp_path, cell):
    (path := tmp_path / "a.csv").write_text(f"id,n\n1,3\n2,n/a\n3,{cell}\n")
    with Table(path) as table:
        *good, spoilt = table
        for read in (table.fact_reader("n"), table.reader("n", float | bool | None)):
            assert list(map(read, good)) == [3, None]
            with pytest.raises(InputError, match="line 4: n: expected a number"):
                read(spoilt)


@pytest.mark.parametrize(
    ("cells", "doubts"),
    [("1 2 ? 3 4", 1), ("1 2 3 4", 0), ("1 2 a b", 0), ("1 2 007 3 4", 0), ("1 2 #REF! 3 4", 0)],
)
def test_a_word_that_turns_a_column_of_numbers_into_text_is_pointed_out(cells, doubts):
    Path("t.csv").write_text("\n".join(["x", *cells.split()]))
    with Table("t.csv") as table:
        table.guessing_reader("x")
        assert [one[:36] for one in table.doubts] == [
            "t.csv, line 4: x: is no plain number"
        ] * doubts
