"""A hash of the classes, and the code in the host's other modules, that a function uses.

Names are followed through the source and not through what has been imported, so the hash is the
same in every process. Installed packages and this library are not entered.
"""

import ast
import functools
import inspect
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from decision.core.fingerprint import Versioned, closed_over, digest, legacy_in
from decision.core.project import Module, find_module, is_own, module_at
from decision.core.source import (
    Def,
    File,
    body_of,
    free_names,
    locate,
    names_in,
    parameters_of,
    parsed,
    parts_of,
    read,
    walk,
)

_Chain = tuple[str, ...]
"""A name and the attributes read from it."""

_FILLERS = {"add", "append", "extend", "insert", "setdefault", "update"}
_BLOCKS = ("body", "cases", "handlers", "orelse", "finalbody")
_PLAIN_BASES = {"object", "ABC", "Generic", "Protocol"}


class _Import(NamedTuple):
    """What a name stands for: `chain` in the module `source`, which has `level` leading dots."""

    source: str
    level: int
    chain: _Chain


class _Piece(NamedTuple):
    """Code that counts. `seen` says that `fingerprint` covers it, if its file is a function's."""

    module: Module
    name: str
    parts: Sequence[ast.AST]
    seen: bool


class _Index(NamedTuple):
    """What `File` leaves out. `classes` are by qualified name; `fills` are like `NAME.add(1)`."""

    file: File
    imports: Mapping[str, list[_Import]]
    classes: Mapping[str, list[ast.ClassDef]]
    fills: Mapping[str, list[ast.AST]]


class _Uses(NamedTuple):
    """Some code in one spelling, and what it names."""

    text: str
    chains: set[_Chain]
    free: set[str]
    attributes: set[str]
    imports: Mapping[str, list[_Import]]
    computes_names: bool


def reach(functions: Iterable[object]) -> str | None:
    """`None` if they use nothing that `fingerprint` does not cover."""
    found = [_Walk(function).hash() for function in functions if function is not None]
    return digest(found) if any(found) else None


def forget_sources() -> None:
    """Frees what was parsed. Scenarios share it while the host is imported, and it is large."""
    for cached in (parsed, _index_of, _uses):
        cached.cache_clear()


class _Walk:
    def __init__(self, start: object) -> None:
        self._pieces: deque[_Piece] = deque()
        self._names: deque[tuple[Module, _Chain]] = deque()
        self._done: set[object] = set()
        self._attributes: set[str | Module] = {"__call__"}
        self._unnamed: defaultdict[str | Module, list[_Piece]] = defaultdict(list)
        self._homes: set[Module] = set()
        self._index = functools.cache(lambda path: _index_of(read(str(path or ""))))
        self._find = functools.cache(find_module)
        named = getattr(start.func if type(start) is functools.partial else start, "__module__", "")
        package = find_module(str(named).partition(".")[0])
        self._is_own = functools.cache(functools.partial(is_own, package=package))
        self._value(start)

    def hash(self) -> str | None:
        found, wider = set(), False
        while self._pieces or self._names:
            if self._names:
                self._look_up(*self._names.popleft())
                continue
            module, name, parts, seen = self._pieces.popleft()
            # A script's name depends on how it was started, and may change with no effect.
            place = "" if module in self._homes or not module.file else module.file.stem
            found.add((place, name, _uses(tuple(parts)).text))
            wider |= bool(place) or not seen
            self._follow(module, parts, {})
        return digest(sorted(found)) if wider else None

    def _first(self, *key: object) -> bool:
        known = len(self._done)
        self._done.add(key)
        return len(self._done) > known

    def _value(self, value: Any) -> None:
        """What is at hand as an object. Not `isinstance`, which would load a lazy proxy."""
        kind = type(value)
        if kind is Versioned:
            return
        if issubclass(kind, tuple):
            for item in value:
                self._value(item)
        elif issubclass(kind, functools.partial):
            self._value((value.func, value.args, tuple(value.keywords.values())))
        elif kind is MethodType:
            owner = value.__self__
            self._value(value.__func__)
            self._class_of(owner if issubclass(type(owner), type) else type(owner), seen=True)
        elif kind is FunctionType:
            if legacy := legacy_in(value):
                self._value(legacy)
            elif self._first(value):
                self._function(value)
        elif issubclass(kind, type):
            self._class_of(value, seen=False, made=True)
        elif kind is not ModuleType:
            self._class_of(kind, seen=callable(value))
            if callable(value):
                self._value_if_function(inspect.getattr_static(value, "__wrapped__", None))
                self._value_if_function(inspect.getattr_static(kind, "__call__", None))

    def _value_if_function(self, value: object) -> None:
        if type(value) is FunctionType:
            self._value(value)

    def _function(self, function: FunctionType) -> None:
        code, module = function.__code__, module_at(function.__code__.co_filename)
        closed = dict(zip(code.co_freevars, closed_over(function), strict=True))
        self._value((*closed.values(), function.__defaults__))
        self._value(tuple((function.__kwdefaults__ or {}).values()))
        if not (module.file and self._is_own(module.file)):
            return
        self._homes.add(module)
        if (node := locate(function)[1]) is None:
            self._without_source(function)
            return
        local = {
            name: [_Import(value.__name__, 0, ())] if type(value) is ModuleType else []
            for name, value in closed.items()
        }
        parts = parts_of(node) if isinstance(node, Def) else [*parameters_of(node), *body_of(node)]
        self._follow(module, [*parts, *node.args.defaults], local)

    def _without_source(self, function: FunctionType) -> None:
        names = set(names_in(function.__code__))
        self._name_attributes(names)
        for value in map(function.__globals__.get, names):
            if type(value) is ModuleType and (module := self._find(value.__name__)):
                self._names.extend((module, (name,)) for name in names)
            elif type(value) is FunctionType or issubclass(type(value), type):
                self._import(Module(None), _Import(value.__module__, 0, (value.__name__,)), ())  # type: ignore[union-attr]

    def _follow(
        self, module: Module, parts: Sequence[ast.AST], closed: Mapping[str, list[_Import]]
    ) -> None:
        uses = _uses(tuple(parts))
        self._name_attributes(uses.attributes)
        if uses.computes_names:
            self._name_attributes([module])
        for chain in uses.chains:
            name, rest = chain[0], chain[1:]
            for source in [*uses.imports.get(name, ()), *closed.get(name, ())]:
                self._import(module, source, rest)
            if name in uses.free and name not in closed:
                self._names.append((module, chain))

    def _name_attributes(self, names: Iterable[str | Module]) -> None:
        """A member counts once code that counts names it, or computes a name in its module."""
        for name in set(names) - self._attributes:
            self._attributes.add(name)
            self._pieces.extend(self._unnamed.pop(name, ()))

    def _import(self, module: Module, source: _Import, rest: _Chain) -> None:
        if source.level:
            found = module.above(source.level)
            for part in filter(None, source.source.split(".")):
                found = found and found.child(part)
        else:
            found = self._find(source.source)
        chain = source.chain + rest
        if found and found == module and chain:  # A package that imports its own module.
            found, chain = module.child(chain[0]), chain[1:]
        if found:
            self._names.append((found, chain))

    def _look_up(self, module: Module, chain: _Chain) -> None:
        if not self._first(module, chain) or len(chain) > 16:
            return
        if module.file and not self._is_own(module.file):
            return
        index = self._index(module.file)
        if not chain:  # The module itself is handed on, so any of its names may be used.
            names = [*index.file.globals, *index.classes, *index.imports]
            self._names.extend((module, (name,)) for name in names if name != "*")
            return
        name, rest = chain[0], chain[1:]
        bound = any(name in names for names in (index.file.globals, index.classes, index.imports))
        if bound and self._first(module, name):
            for parts in index.file.globals.get(name, ()):
                self._pieces.append(_Piece(module, name, parts, seen=True))
            if name in index.file.globals and name in index.fills:
                self._pieces.append(_Piece(module, name, index.fills[name], seen=False))
            self._class(module, name, seen=False, made=True)
        for source in index.imports.get(name, ()):
            self._import(module, source, rest)
        if not bound:
            for source in index.imports.get("*", ()):
                self._import(module, source, chain)
        if (rest or not bound) and (child := module.child(name)):
            self._names.append((child, rest))

    def _class_of(self, kind: type, *, seen: bool, made: bool = False) -> None:
        for base in kind.__mro__[:-1]:
            file = getattr(sys.modules.get(base.__module__), "__dict__", {}).get("__file__")
            module = module_at(file) if str(file).endswith(".py") else Module(None)  # type: ignore[arg-type]
            if module.file and self._is_own(module.file):
                if seen and base is kind:
                    self._homes.add(module)
                self._class(module, base.__qualname__, seen=seen, made=made)

    def _class(self, module: Module, name: str, *, seen: bool, made: bool) -> None:
        """Where the code names the class, how it is `made` counts. Else only the members named."""
        if not self._first(module, name, seen, made):
            return
        index = self._index(module.file)
        for node in index.classes.get(name, ()):
            bases = {ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in node.bases}
            # A base from elsewhere, such as a framework's, may call any method.
            whole = made and bool(bases - _PLAIN_BASES - index.classes.keys())
            body = node.body[ast.get_docstring(node) is not None :]
            if made:
                fields = [part for part in body if not isinstance(part, Def)]
                head = [*node.decorator_list, *node.bases, *node.keywords]
                self._pieces.append(_Piece(module, name, head, seen=False))
                self._pieces.extend(
                    _Piece(module, f"{name}:{n}", [part], seen=False)
                    for n, part in enumerate(fields)
                )
            for member, parts, is_method in _members(body):
                piece = _Piece(module, f"{name}.{member}", parts, seen and is_method)
                implied = whole or (made and member.startswith("__"))
                if implied or member in self._attributes or module in self._attributes:
                    self._pieces.append(piece)
                else:
                    self._unnamed[member].append(piece)
                    self._unnamed[module].append(piece)


def _members(body: Iterable[ast.stmt]) -> Iterator[tuple[str, list[ast.AST], bool]]:
    """A class's methods, and what its body and its `__init__` assign."""
    for node in body:
        if isinstance(node, Def):
            yield node.name, parts_of(node), True
        is_init = isinstance(node, Def) and node.name == "__init__"
        for part in walk([node]) if is_init else [node]:
            if isinstance(part, ast.Assign | ast.AnnAssign) and part.value:
                for target in part.targets if isinstance(part, ast.Assign) else [part.target]:
                    if name := getattr(target, "attr" if is_init else "id", None):
                        yield name, [part.value], False


@functools.lru_cache(maxsize=8192)
def _uses(parts: tuple[ast.AST, ...]) -> _Uses:
    nodes = walk(parts)
    attributes = {node.attr for node in nodes if type(node) is ast.Attribute}
    computes = False
    for node in (node for node in nodes if type(node) is ast.Call):
        match node:
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
                attributes.add(name)
            case ast.Call(ast.Name("getattr")):
                computes = True
    text = "\n".join(map(ast.unparse, parts))
    return _Uses(
        text, set(_chains(nodes)), free_names(nodes), attributes, _imports_in(nodes), computes
    )


def _chains(nodes: Sequence[ast.AST]) -> Iterator[_Chain]:
    inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if id(node) not in inner:
            chain: _Chain = ()
            while isinstance(node, ast.Attribute):
                chain = (node.attr, *chain)
                node = node.value
            if isinstance(node, ast.Name):
                yield (node.id, *chain)


def _imports_in(nodes: Iterable[ast.AST]) -> dict[str, list[_Import]]:
    found = defaultdict(list)
    for node in nodes:
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(node, ast.ImportFrom):
                chain = () if name == "*" else (alias.name,)
                found[name].append(_Import(node.module or "", node.level, chain))
            else:
                found[name].append(_Import(alias.name if alias.asname else name, 0, ()))
    return dict(found)


@functools.lru_cache(maxsize=256)
def _index_of(file: File) -> _Index:
    outer = []
    classes: defaultdict[str, list[ast.ClassDef]] = defaultdict(list)
    fills: defaultdict[str, list[ast.AST]] = defaultdict(list)
    for scope, node in _statements(file.tree, ""):
        if isinstance(node, ast.ClassDef):
            classes[scope + node.name].append(node)
        elif not scope:
            outer.append(node)
            match node:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), verb))) if verb in _FILLERS:
                    fills[name].append(node)
    return _Index(file, _imports_in(outer), dict(classes), dict(fills))


def _statements(block: ast.AST, scope: str) -> Iterator[tuple[str, ast.AST]]:
    """Each with the start of the qualified names that are defined there."""
    for node in (node for field in _BLOCKS for node in getattr(block, field, ())):
        # What is imported for annotations alone never runs.
        if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
            for other in node.orelse:
                yield scope, other
        else:
            yield scope, node
            inner = f"{node.name}.<locals>." if isinstance(node, Def) else ""
            inner = f"{node.name}." if isinstance(node, ast.ClassDef) else inner
            yield from _statements(node, scope + inner)
