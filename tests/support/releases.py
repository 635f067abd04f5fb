"""Other releases of the library, for processes that run beside this one."""

import io
import shutil
import subprocess
import tarfile

from decision.store.schema import REVISIONS
from tests.support.needs import ROOT, lacking, program

_ADDITION = """
from alembic import op
from sqlalchemy import Column, Integer

revision = "{revision}"
down_revision = {previous!r}


def upgrade():
    for table in ("decision_record", "decision_control", "decision_version", "decision_label"):
        op.add_column(table, Column("later", Integer))
    op.create_table("decision_layer_later", Column("id", Integer, primary_key=True))
"""


def first_release(folder):
    """Unpacks 0.1.0 from the repository's history."""
    command = [program("git"), "-C", ROOT, "archive", "02baa81", "decision", "migrations"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        lacking("the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def later_release(folder):
    """Copies this release, and gives it one more additive revision."""
    for name in ("decision", "migrations"):
        shutil.copytree(ROOT / name, folder / name)
    revision = f"{REVISIONS[-1].partition('.')[0]}.999"
    previous = next((one for one in reversed(REVISIONS) if "." in one), None)
    script = _ADDITION.format(revision=revision, previous=previous)
    (folder / "migrations/versions/later.py").write_text(script)
    with (folder / "decision/store/schema.py").open("a") as schema:
        schema.write(f"\nREVISIONS += ({revision!r},)\n")
    return folder
