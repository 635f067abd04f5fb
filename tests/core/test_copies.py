"""Ordinary objects and ORM rows reach the new logic as copies."""

import pickle
import threading
from collections import OrderedDict, deque
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import pytest
from sqlalchemy import ForeignKey, create_engine, event, inspect, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from decision.core.kinds import NotCopiedError
from decision.core.result_copies import copy_result, with_live_rows
from decision.core.snapshot import InvalidRequestError, snapshot
from decision.core.typed_json import dumps, loads
from tests.support.hosts import finish, start_host


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str] = mapped_column(deferred=True, default="")
    lines: Mapped[list["Line"]] = relationship(back_populates="order")

    @property
    def total(self):
        return sum(line.cents for line in self.lines)


class Line(Base):
    __tablename__ = "line"
    id: Mapped[int] = mapped_column(primary_key=True)
    cents: Mapped[int]
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"))
    order: Mapped[Order] = relationship(back_populates="lines")


@pytest.fixture
def session():
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.add(Order(id=1, lines=[Line(cents=5), Line(cents=7)]))
        session.commit()
        session.expunge_all()
        session.queries = []
        event.listen(engine, "before_cursor_execute", lambda *a: session.queries.append(a[2]))
        yield session
    engine.dispose()


def copied(value):
    return snapshot({"value": value}, "")["value"]


def test_a_row_is_copied_with_what_was_loaded_and_no_session(session):
    order = session.get(Order, 1)
    assert order.lines[0].order is order
    session.queries.clear()
    copy = copied(copied(order))
    order.lines[0].cents = 100
    assert (type(copy), copy.total, inspect(copy).session) == (Order, 12, None)
    assert copy.lines[0].order is copy
    copy.lines[1].cents, copy.note = 0, "mine"
    assert (order.total, session.queries) == (107, [])
    assert pickle.loads(pickle.dumps(copy)).id == 1
    assert with_live_rows({"rows": copy.lines})["rows"][1] is order.lines[1]


@pytest.mark.parametrize("name", ["lines", "note", "id"])
def test_touching_what_a_row_had_not_loaded_names_it_and_the_fix(session, name):
    order = session.get(Order, 1)
    session.expire(order, ["id"])
    session.queries.clear()
    with pytest.raises(NotCopiedError, match=rf"Order\.{name} was not loaded: load it.*inline"):
        getattr(copied(order), name, None)
    assert not session.queries


def test_a_row_comes_back_from_typed_json_and_can_reach_no_database(session):
    order = session.get(Order, 1)
    assert order.lines[0].order is order
    found = loads(dumps(copied(order)), strict=True)
    assert (type(found), found.total, inspect(found).identity) == (Order, 12, (1,))
    assert found.lines[0].order is found
    with pytest.raises(NotCopiedError, match=r"Order\.note was not loaded"):
        str(found.note)
    assert loads(dumps(copied(session.execute(select(Line.cents)).first()))).cents == 5


def test_a_new_row_and_a_row_of_a_result_are_copied(session):
    assert copied(Order(id=2)).lines == []
    assert copied(session.execute(select(Line.id, Line.cents)).first()).cents == 5
    assert copied(session.execute(select(Line.cents)).mappings().first()) == {"cents": 5}


def test_a_django_row_is_copied_and_can_reach_no_database(tmp_path):
    script = """
import django, pytest
from django.conf import settings
settings.configure(DEBUG=True, INSTALLED_APPS=["__main__"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()
from django.db import connection, models
from decision.core.kinds import NotCopiedError
from decision.core.result_copies import copy_result, with_live_rows
from decision.core.typed_json import dumps, loads

class Order(models.Model):
    note = models.TextField()
    parent = models.ForeignKey("self", models.CASCADE, null=True)
    def total(self):
        return sum(line.cents for line in self.lines.all())

class Line(models.Model):
    cents = models.IntegerField()
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")

with connection.schema_editor() as editor:
    editor.create_model(Order)
    editor.create_model(Line)
Order.objects.create().lines.create(cents=5)
full, bare = Order.objects.prefetch_related("lines").get(), Order.objects.defer("note").get()
line, before = Line.objects.get(), len(connection.queries)
copy = copy_result(copy_result(full))
full.lines.all()[0].cents = 9
assert (copy.total(), copy.parent, copy.lines.count()) == (5, None, 1)
read = loads(dumps(copy), strict=True)
assert (type(read), read.total(), read.parent, read.lines.all()[0].order) == (Order, 5, None, read)
with pytest.raises(NotCopiedError):
    loads(dumps(copy_result(bare))).note
assert copy.lines.all()[0].order is copy and with_live_rows([copy])[0] is full
for touch, words in [
    (lambda: copy_result(bare).note, "Order.note was not loaded"),
    (lambda: copy_result(bare).total(), "Order.lines was not loaded"),
    (lambda: copy_result(line).order, "Line.order was not loaded"),
    (copy.save, "cannot be saved"),
    (copy.delete, "cannot be saved"),
    (lambda: list(copy.lines.filter(cents=5)), "has no database"),
]:
    with pytest.raises(Exception, match=words):
        touch()
print(len(connection.queries) - before)
"""
    (tmp_path / "rows.py").write_text(script)
    assert finish(start_host(tmp_path / "rows.py", "sqlite://"))[0].split() == ["0"]


class Cart:
    def __init__(self):
        self.items, self.lock, self.itself = [[1]], threading.Lock(), self

    @cached_property
    def size(self):
        return len(self.items)


def test_an_ordinary_object_is_copied_less_what_is_live():
    cart = Cart()
    copy = copied(cart)
    cart.items[0].clear()
    assert with_live_rows([copy])[0].lock is cart.lock
    assert (copy.size, copy.items, copy.itself) == (1, [[1]], copy)
    with pytest.raises(NotCopiedError, match=r"Cart\.lock is live.*inline=True"), copy.lock:
        pass


def test_a_flat_result_is_copied_whole():
    @dataclass
    class Quote:
        total: object
        note: str = ""

    flat, nested, extended = Quote(1), Quote([1]), Quote(1)
    extended.tax = 2
    copies = [copy_result(one) for one in (flat, nested, extended)]
    flat.total = nested.total[0] = extended.tax = 0
    assert (copies, copies[2].tax) == ([Quote(1), Quote([1]), Quote(1)], 2)


def test_subclasses_of_containers_keep_their_class_and_attributes():
    class Page(list):
        __slots__ = ("cursor", "unset")

    page = Page([SimpleNamespace(tags=["a"])])
    page.cursor = [1]
    source = (page, OrderedDict(b=[1], a=2), deque([1], 3), {(1, 2): bytearray(b"x")}, {1})
    copy = copied(source)
    assert copy == source
    assert list(map(type, copy)) == list(map(type, source))
    page[0].tags.clear()
    page.cursor.clear()
    assert (copy[0][0].tags, copy[0].cursor, copy[2].maxlen) == (["a"], [1], 3)


def test_what_a_copy_would_use_up_or_close_is_refused_untouched(session):
    class Handle:
        def __del__(self):
            closed.append(self)

    closed, numbers, handle = [], iter([1, 2]), Handle()
    for live in (handle, numbers, (n for n in ()), session, threading.Event()):
        with pytest.raises(InvalidRequestError, match="live or would be used up"):
            copy_result([live])
    assert (closed, list(numbers)) == ([], [1, 2])
