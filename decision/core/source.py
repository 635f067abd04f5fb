"""A file's source, parsed: where its functions are, and what its names stand for."""

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

Def = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Def | ast.Lambda


class File:
    """`globals` are as in `_bindings`."""

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.globals: dict[str, list[list[ast.AST]]] = {}
        for name, parts in _bindings(tree):
            self.globals.setdefault(name, []).append(parts)

    @functools.cached_property
    def functions(self) -> dict[tuple[int, str], list[Definition]]:
        """By first line and name, outer ones first."""
        found: dict[tuple[int, str], list[Definition]] = {}
        for node in walk([self.tree]):
            if isinstance(node, ast.Lambda):
                found.setdefault((node.lineno, "<lambda>"), []).append(node)
            elif isinstance(node, Def):
                line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
                found.setdefault((line, node.name), []).append(node)
        return found


def read(path: str) -> File:
    linecache.checkcache(path)
    return parsed("".join(linecache.getlines(path)))


def locate(function: FunctionType) -> tuple[File, Definition | None]:
    code = function.__code__
    linecache.lazycache(code.co_filename, function.__globals__)
    file = read(code.co_filename)
    return file, _definition(file, code)


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _definition(file: File, code: CodeType) -> Definition | None:
    candidates = file.functions.get((code.co_firstlineno, code.co_name), [])
    if len(candidates) > 1:
        candidates = [node for node in candidates if _holds(node, code)][-1:]
    return candidates[0] if candidates else None


def body_of(node: Definition) -> list[Any]:
    if isinstance(node, ast.Lambda):
        return [node.body]
    return node.body[ast.get_docstring(node) is not None :]


def parameters_of(node: Definition) -> list[ast.AST]:
    """Without their annotations."""
    return [
        ast.arg(part.arg) for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)
    ]


def walk(parts: Iterable[ast.AST]) -> list[ast.AST]:
    """As `ast.walk`, outer ones first, in a third of its time."""
    nodes: list[Any] = list(parts)
    for node in nodes:
        for field in node._fields:
            if type(child := getattr(node, field, None)) is list:
                nodes += [one for one in child if isinstance(one, ast.AST)]
            elif field != "ctx" and isinstance(child, ast.AST):
                nodes.append(child)
    return nodes


def free_names(nodes: list[ast.AST]) -> set[str]:
    """Of all that `walk` found."""
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - local


def _holds(node: Definition, code: CodeType) -> bool:
    """Whether the code's instructions lie in this lambda, of several that start on one line."""
    body: Any = node.body
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


@functools.lru_cache(maxsize=256)
def parsed(source: str) -> File:
    try:
        return File(ast.parse(source))
    except (SyntaxError, ValueError):
        return File(ast.parse(""))


def _bindings(block: ast.AST) -> Iterator[tuple[str, list[ast.AST]]]:
    """Each name that a module gives a function or a value, with the code that makes it."""
    for node in ast.iter_child_nodes(block):
        if isinstance(node, Def):
            yield node.name, parts_of(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name in ast.walk(target):
                    if isinstance(name, ast.Name):
                        yield name.id, [node.value]
        elif not isinstance(node, ast.ClassDef | ast.expr):
            yield from _bindings(node)


def parts_of(node: Def) -> list[ast.AST]:
    defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
    # Not `@scenario.wrap` or `@app.get(...)`, which lead to all of the host's set-up.
    decorators = [d for d in node.decorator_list if type(getattr(d, "func", d)) is ast.Name]
    return [*decorators, *parameters_of(node), *defaults, *body_of(node)]
