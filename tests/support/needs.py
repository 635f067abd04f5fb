"""What a test needs from the machine. A lack skips the test, except in CI, where it fails."""

import importlib
import os
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}")
    pytest.skip(f"needs {what}")


def data_file(name):
    """A public data set's file, such as `clinc150/test.csv`."""
    path = Path(os.environ.get("TEST_DATA_DIR", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        lacking(f"the data file {name} (set TEST_DATA_DIR)")
    return path


def program(name):
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search) or lacking(f"the program {name}")


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return lacking(f"the module {name}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, timeout=20):
    """The condition's first true value, for what another process or a poll will bring about."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(0.02)
    return value
