import csv
import io
import tracemalloc
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal, NewType
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from decision import Boolean, Choice, InputError, Score
from decision.tabular.guards import guarded
from decision.tabular.table import MAX_LINE_CHARS, Table
from decision.tabular.writing import encode_pages, paged, write_table

CLEAN = 'ticket_id,text,amount\n1,"a, b; c",1.5\n2,é,20\n'
ROWS = [(1, "a, b; c", 1.5), (2, "é", 20.0)]
MARKER = "s3cret"


def saved(content, name="file.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def tickets(content, **options):
    with Table(saved(content), **options) as table:
        kinds = {"ticket_id": int, "text": str, "amount": float}
        readers = [table.reader(column, kind) for column, kind in kinds.items()]
        return [tuple(read(row) for read in readers) for row in table]


def column(annotation, *cells, separator=","):
    lines = [f'x{separator}"{cell}"' for cell in (c.replace('"', '""') for c in ("v", *cells))]
    with Table(saved("\n".join(lines).replace("x", "k", 1))) as table:
        return list(map(table.reader("v", annotation), table))


SPELLINGS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": 'ticket_id;text;amount\n1;"a, b; c";1,5\n2;é;20\n',
    "tabs": "ticket_id\ttext\tamount\n1\ta, b; c\t1.5\n2\té\t20\n",
    "header case": CLEAN.replace("ticket_id,text", " Ticket ID ,TEXT"),
    "blank rows": "\n" + CLEAN.replace("\n2", "\n,,\n  \n\n2") + "\n\n",
    "title": "Tickets in May\nExported,2024-05-31\n\n" + CLEAN,
    "padded title": "Tickets,,\n" + CLEAN,
    "sep line": 'sep=;\nticket_id;text;amount\n1;"a, b; c";1,5\n2;é;20\n',
    "unnamed columns": ',ticket_id,text,amount,\n0,1,"a, b; c",1.5,\n1,2,é,20,\n',
    "spaces": 'ticket_id, text, amount\n1, "a, b; c", 1.5 \n2, é, 20\n',
    "joined files": CLEAN.replace("\n2", "\nticket_id,text,amount\n2"),
    "joined files with marks": "\ufeff" + CLEAN.replace("\n2", "\n\ufeffticket_id,text,amount\n2"),
    "joined JSON Lines": '\ufeff{"ticket_id": 1, "text": "a, b; c", "amount": 1.5}\n'
    '\ufeff{"ticket_id": 2, "text": "é", "amount": 20}',
    "JSON Lines": '{"Ticket ID": 1, "text": "a, b; c", "amount": 1.5}\n\n'
    '{"ticket_id": "2", "text": "é", "amount": 20}',
}


@pytest.mark.parametrize("required", [[], ["text"]])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(spelling, required):
    assert tickets(SPELLINGS[spelling], required=required) == tickets(CLEAN) == ROWS


def test_a_wanted_column_keeps_the_callers_spelling():
    with Table(saved("Ticket ID,Other Thing\n1,2\n"), required=["ticketId"]) as table:
        assert table.columns == ["ticketId", "other_thing"]


def test_one_column_may_hold_unquoted_commas():
    with Table(saved("text\nhello, there\nbye\n"), required=["text"]) as table:
        assert [row.text("text") for row in table] == ["hello, there", "bye"]


def test_rows_carry_the_line_on_which_they_start():
    with Table(saved('Title\n\na,b\n1,"x\ny"\n\n2,z\n')) as table:
        assert [row.line for row in table] == [4, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (CLEAN.encode("cp1252"), "line 3: is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: is not UTF-8"),
        (f"{MARKER},b\n1,2\n", "no column named text"),
        ("text,Text \n1,2\n", "line 1: columns 1 and 2 have the same name"),
        (CLEAN + f"3,{MARKER},x,9\n", "line 4: has 4 cells, not 3"),
        (CLEAN + "(2 rows)\n", "line 4: has only 1 of 3 cells; remove the line"),
        (SPELLINGS["JSON Lines"] + f'\n{{"text": "{MARKER}",}}', "line 4: .*trailing comma"),
        (CLEAN + f'3,"{MARKER},1\n4,x,1\n', "line 4: a quoted cell does not end"),
        (CLEAN + f"3,x,{MARKER}\n", "line 4: amount: expected a number"),
        (CLEAN + "Total,,21.5\n", "line 4: looks like a row of totals"),
        (CLEAN + "3.5,x,1\n", "line 4: ticket_id: expected a whole number"),
        (f'[{{"text": "{MARKER}"}}]', "is one JSON array"),
        (SPELLINGS["JSON Lines"] + f'\n{{"text": "{MARKER}', "line 4: expected a whole JSON"),
        pytest.param("text\n" + "x" * MAX_LINE_CHARS, "line 2: is over the limit", id="long"),
    ],
)
def test_a_bad_file_gives_one_line_with_the_place_and_no_cell(content, message):
    with pytest.raises(InputError, match=f"^file.csv.*{message}") as error:
        tickets(content, required=["text"])
    assert MARKER not in str(error.value)
    assert "\n" not in str(error.value)


def test_a_bad_row_can_be_reported_while_the_rest_is_read():
    errors = []
    assert tickets(CLEAN.replace("\n2", "\n9,short\n2"), on_bad_row=errors.append) == ROWS
    assert [str(error)[:16] for error in errors] == ["file.csv, line 3"]


class Plan(Enum):
    FREE = "free tier"
    PRO = 2


class Customer(BaseModel):
    seats: int


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("annotation", "cells", "values"),
    [
        (int, ["7", "-7", "7.0", "1e3", "1,234", "1 234", "−３"], [7, -7, 7, 1000, 1234, 1234, -3]),
        (float, ["1.234", "0.5"], [1.234, 0.5]),
        (float, ["1,234", "1,234.50"], [1234, 1234.5]),
        (float, ["1.234", "1.234,50", "2,125"], [1234, 1234.5, 2.125]),
        (Decimal, ["19.90"], [Decimal("19.90")]),
        (bool, ["TRUE", "no", "0"], [True, False, False]),
        (date, ["2024-2-1", "2024/02/01", "01.02.2024", "1 Feb 2024"], [date(2024, 2, 1)] * 4),
        (date, ["01/02/2024", "13/02/2024"], [date(2024, 2, 1), date(2024, 2, 13)]),
        (date, ["01/02/2024", "02/13/2024"], [date(2024, 1, 2), date(2024, 2, 13)]),
        (
            datetime,
            ["1/31/2024 2:30 PM", "Jan 31, 2024 14:30"],
            [datetime(2024, 1, 31, 14, 30)] * 2,
        ),
        (datetime, ["2024-01-31T14:30:00+02:00"], [datetime(2024, 1, 31, 12, 30, tzinfo=UTC)]),
        (Plan, ["Free Tier", "2", "pro"], [Plan.FREE, Plan.PRO, Plan.PRO]),
        (Literal["a", 1], ["A", "1"], ["a", 1]),
        (int | None, ["", "N/A", "4"], [None, None, 4]),
        (str | None, ["", "NA"], [None, "NA"]),
        (str | int, ["4", "four"], [4, "four"]),
        (NewType("Id", int), ["4"], [4]),
        (Annotated[int, Field(gt=0)], ["1 000"], [1000]),
        (UUID, ["0" * 32], [UUID(int=0)]),
        (list[int], ["[1, 2]"], [[1, 2]]),
        (Customer, ['{"seats": 3}'], [Customer(seats=3)]),
        (Point, ['{"x": 3}'], [Point(3)]),
        (Choice("?", ["café", "b"]), ["cafe\u0301", "B"], ["café", "b"]),
        (Boolean("?"), ["Yes"], [True]),
        (Score("?", 0, 1), ["0,5"], [0.5]),
    ],
)
def test_a_cell_is_converted_by_its_annotation(annotation, cells, values):
    assert column(annotation, *cells) == values


@pytest.mark.parametrize(
    ("annotation", "cells", "separator", "message"),
    [
        (float, ["1,234"], ",", "thousands or a fraction"),
        (float, ["1.234"], ";", "thousands or a fraction"),
        (int, ["1.000"], ",", "thousands or a fraction"),
        (float, ["1.234", "1,5", "1.5"], ",", "thousands or a fraction"),
        (date, ["01/02/2024"], ",", "the day or the month"),
        (date, ["2024-02-30"], ",", "expected a date"),
        (float, ["nan"], ",", "expected a number"),
        (float, ["1e999"], ",", "finite"),
        (int, [""], ",", "is empty"),
        (Plan, [MARKER], ",", "expected one of 2, free tier"),
        (Customer, [f'{{"seats": "{MARKER}"}}'], ",", "is not a valid Customer"),
        (Annotated[int, Field(gt=0)], ["0"], ",", "greater_than"),
    ],
)
def test_an_ambiguous_or_wrong_cell_is_never_guessed(annotation, cells, separator, message):
    with pytest.raises(InputError, match=f"line 2: v: .*{message}") as error:
        column(annotation, *cells, separator=separator)
    assert MARKER not in str(error.value)


def test_whole_numbers_in_a_file_with_semicolons_are_grouped_by_points():
    assert column(int, "1.234", "12", separator=";") == [1234, 12]


def test_whole_numbers_that_pandas_wrote_as_fractions_are_booleans_and_members():
    assert column(bool | None, "1.0", "", "0.0") == [True, None, False]
    assert column(Plan, "2.0") == [Plan.PRO]


def test_a_columns_type_is_guessed_from_its_cells():
    with Table(saved("a,b,c,d,e\n1,1.5,TRUE,01234,x\n,2,false,99999,2\n")) as table:
        assert list(map(table.guess, table.columns)) == [int, float, bool, str, str]


def test_a_formula_is_written_as_text_and_a_number_as_a_number():
    cells = ["=1+1", "+49 30", "-x", "@a", " =1", "-2.5", -3, True, None, Plan.FREE]
    write_table("out.csv", list("abcdefghij"), [cells])
    written = Path("out.csv").read_text().splitlines()[1]
    assert written == "'=1+1,'+49 30,'-x,'@a,' =1,-2.5,-3,true,,free tier"


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@given(cells=st.lists(st.text("='+-@\",;\t\n |1aé").map(str.strip), max_size=5))
def test_what_is_written_reads_back(name, cells):
    write_table(name, ["id", "subject"], [("x", cell) for cell in ["first", *cells]])
    with Table(name, required=["id", "subject"]) as table:
        assert [row.text("subject") for row in table] == ["first", *cells]


TEXTS = st.text("='+-@\",;\t\r\n .0 1aé")
CELLS = st.one_of(
    TEXTS,
    st.sampled_from([None, True, False, 0, 1, 0.0, -0.0, 1.0, Plan.FREE, {}, (), [], {"a": ","}]),
    st.dates(),
    st.floats(allow_nan=False, allow_infinity=False),
)
# Columns that repeat a few values, as those of records do.
REPEATING = st.lists(CELLS, min_size=1, max_size=3).flatmap(
    lambda few: st.lists(st.sampled_from(few), min_size=8, max_size=8)
)


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@given(page=st.lists(REPEATING, min_size=1, max_size=3))
def test_rows_are_written_together_as_they_are_alone(format, page):
    names, alone = "abc"[: len(page)], ([[cell] for cell in row] for row in zip(*page, strict=True))
    together = b"".join(encode_pages(names, [page], format))
    assert together == b"".join(encode_pages(names, alone, format))


@given(row=st.lists(TEXTS, min_size=1, max_size=3))
def test_cells_are_quoted_as_the_csv_module_quotes_them(row):
    expected = io.StringIO()
    csv.writer(expected).writerows([[*map(guarded, row)]] * 2)
    assert b"".join(encode_pages(row, paged([row]), "csv")).decode() == expected.getvalue()


def test_a_failed_write_leaves_the_old_file():
    def rows():
        yield from [(1,)] * 2000
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(saved("old"), ["a"], rows())
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file.csv", "old")]


def test_a_large_file_is_written_and_read_in_flat_memory():
    tracemalloc.start()
    write_table("big.csv", ["id", "text"], ((n, "word " * 100) for n in range(20_000)))
    with Table("big.csv") as table:
        assert sum(1 for _ in table) == 20_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("big.csv").stat().st_size / 3
