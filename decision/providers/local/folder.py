"""A model on disk: one archive of plain arrays, with a format number and a checksum."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from decision.core.errors import ConfigError, InputError
from decision.providers.local.embeddings import Embedder
from decision.providers.local.facts import Fact
from decision.providers.local.forest import Forest
from decision.providers.local.model import Model, Scale
from decision.providers.local.text import Vocabulary

FILE = "model.npz"
FORMAT = 1
"""Raise it with any change to what the arrays mean, the hashing of text included."""

_HEADER = "decision_model"
_PARTS = {"vocabulary": Vocabulary, "forest": Forest, "scale": Scale}
_ARRAYS = ("text_weights", "fact_weights", "embedding_weights", "intercepts", "blend", "stand_ins")


def check_destination(folder: Path) -> None:
    """Raises `InputError` unless the folder is absent, empty, or holds a model."""
    try:
        if not folder.exists() or all(entry.name[0] == "." for entry in folder.iterdir()):
            return
        with ZipFile(folder / FILE) as archive:
            archive.getinfo(f"{_HEADER}.npy")
    except (OSError, BadZipFile, KeyError):
        raise InputError(
            f"{folder} exists and is not a model's folder, so it is left alone: "
            "give --out a new or empty folder"
        ) from None


def save(model: Model, folder: Path) -> str:
    """Returns the version. A reader sees the model that was there or this one, never a mix."""
    check_destination(folder)
    arrays = _flatten(model)
    checksum = _checksum(arrays)
    draft = folder / f".{FILE}.{secrets.token_hex(4)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            np.savez(file, checksum=np.array(checksum), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(folder / FILE)
    except OSError as error:
        raise InputError(f"cannot write the model to {folder}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return _version(checksum)


class Unloaded:
    """A model that stays on disk until it is needed. Both steps raise `ConfigError`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        with _opened(folder) as (archive, _):
            if archive.zip.testzip() is not None:
                raise BadZipFile
            self.version, self.embeds = _version(str(archive["checksum"])), "network" in archive

    @cached_property
    def model(self) -> Model:
        model, version = load(self._folder)
        if version != self.version:
            raise ConfigError(f"{self._folder} holds another model than at the start: restart")
        return model


def load(folder: Path) -> tuple[Model, str]:
    """The model and its version. Raises `ConfigError`."""
    with _opened(folder) as (archive, header):
        arrays = dict(archive)
        if (checksum := str(arrays.pop("checksum"))) != _checksum(arrays):
            raise BadZipFile
    return _rebuild(header, arrays), _version(checksum)


@contextmanager
def _opened(folder: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The archive, which reads an array when it is asked for, and its header."""
    fix = f"make one with `decision train FILE --out {folder}`"
    try:
        file = (folder / FILE).open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise ConfigError(f"{folder.absolute()} is not a folder with a {FILE}: {fix}") from None
    except OSError as error:
        raise ConfigError(f"cannot read {folder / FILE}: {error.strerror}") from None
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive[_HEADER].tobytes())
            if (written_in := header.pop("format")) == FORMAT:
                yield archive, header
                return
    except Exception:  # Broken bytes come out of zipfile and numpy as a dozen kinds of error.
        raise ConfigError(
            f"{folder / FILE} is damaged, or is not a model from `decision train`: "
            "restore it, or remove it and train again"
        ) from None
    raise ConfigError(
        f"{folder} holds a model of format {written_in}, and this release of decision reads "
        f"format {FORMAT}: use the release that trained it, or {fix}"
    )


def _version(checksum: str) -> str:
    return f"local:{checksum[:16]}"


def _checksum(arrays: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _flatten(model: Model) -> dict[str, Any]:
    header = {
        "format": FORMAT,
        "labels": model.labels,
        "evidence": model.evidence,
        "novelty_limit": model.novelty_limit,
        "facts": [asdict(fact) for fact in model.facts],
    }
    blobs = {_HEADER: json.dumps(header).encode()}
    if model.embedder:
        blobs |= {"network": model.embedder.network, "tokenizer": model.embedder.tokenizer}
    arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    arrays |= {name: getattr(model, name) for name in _ARRAYS}
    for name in _PARTS:
        if part := getattr(model, name):
            arrays |= {f"{name}.{f.name}": np.asarray(getattr(part, f.name)) for f in fields(part)}
    return arrays


def _rebuild(header: dict[str, Any], arrays: Mapping[str, Any]) -> Model:
    values = header | {name: arrays[name] for name in _ARRAYS}
    values["facts"] = [Fact(**fact) for fact in header["facts"]]
    for name, kind in _PARTS.items():
        if any(key.startswith(f"{name}.") for key in arrays):
            values[name] = kind(*(arrays[f"{name}.{f.name}"] for f in fields(kind)))
    if "network" in arrays:
        values["embedder"] = Embedder(arrays["network"].tobytes(), arrays["tokenizer"].tobytes())
    return Model(**values)
