"""Finds the source of the host's own modules, without importing any."""

import functools
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_THIS_LIBRARY = Path(__file__).resolve().parents[1]
_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()


class Module(NamedTuple):
    """`folders` hold a package's modules. A namespace package has no `file`."""

    file: Path | None
    folders: tuple[Path, ...] = ()

    def child(self, name: str) -> "Module | None":
        for folder in self.folders:
            for file in (folder / name / "__init__.py", folder / f"{name}.py"):
                if os.path.isfile(file):
                    return module_at(file)
        folders = tuple(folder / name for folder in self.folders if (folder / name).is_dir())
        return Module(None, folders) if folders else None

    def above(self, level: int) -> "Module | None":
        """The package that so many dots stand for in an import."""
        if self.file is None or level > len(self.file.parents):
            return None
        folder = self.file.parents[level - 1]
        first = folder / "__init__.py"
        return Module(first if first.is_file() else None, (folder,))


def module_at(file: str | Path) -> Module:
    path = Path(file).resolve()
    return Module(path, (path.parent,) if path.stem == "__init__" else ())


def find_module(name: str) -> Module | None:
    """The same whether or not it has been imported. `None` if it has no source."""
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    found = None
    if spec and spec.has_location and str(spec.origin).endswith(".py"):
        found = module_at(str(spec.origin))
    elif spec and spec.submodule_search_locations:
        found = Module(None, tuple(map(Path, spec.submodule_search_locations)))
    for part in rest:
        found = found and found.child(part)
    return found


def script_of(main: Mapping[str, Any]) -> tuple[str, str | None]:
    """From the main module's globals, the name that imports it elsewhere, and its file."""
    # Python removes `__file__` when the script ends, which is before the flush at exit.
    file = main.get("__file__") or getattr(main.get("__loader__"), "path", None)
    spec = main.get("__spec__")
    return spec.name if spec else Path(file or "").stem, file


def is_own(file: Path, package: Module | None) -> bool:
    """Whether a file is the host's. Its `package` is so even where it is installed."""
    if file.is_relative_to(_THIS_LIBRARY):
        return False
    if package and any(map(file.is_relative_to, package.folders)):
        return True
    if file.is_relative_to(_STANDARD) or {"site-packages", "dist-packages"} & set(file.parts):
        return False
    # `pip install --target` puts packages beside the host's code.
    roots = []
    for entry in (entry for entry in sys.path if isinstance(entry, str)):
        with suppress(FileNotFoundError):  # The current folder has been deleted.
            roots.append(entry if os.path.isabs(entry) else os.path.realpath(entry))
    return not _is_installed(file, tuple(roots))


@functools.lru_cache(maxsize=1024)
def _is_installed(file: Path, roots: tuple[str, ...]) -> bool:
    return any(
        file.relative_to(root).as_posix() in _installed_in(root)
        for root in (Path(entry).resolve() for entry in roots)
        if file.is_relative_to(root)
    )


@functools.lru_cache(maxsize=16)
def _installed_in(root: Path) -> frozenset[str]:
    records = (one.read_text("utf-8", "replace") for one in root.glob("*.dist-info/RECORD"))
    return frozenset(line.partition(",")[0] for text in records for line in text.splitlines())
