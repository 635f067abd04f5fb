"""Servers that a test starts for itself, on loopback, and stops."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import make_url

from tests.support.needs import eventually, free_port, lacking, program

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "decision-ci"


@contextmanager
def running(command, log, *, port=None, **options):
    """The process, once it listens on `port`. It is killed afterwards, with all that it started."""
    with open(log, "w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, process_group=0, **options
        )

    def listens():
        assert process.poll() is None, Path(log).read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        if port is not None:
            eventually(listens, timeout=120)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def pgbouncer(postgres_url):
    """The same URL, through a PgBouncer in transaction mode."""
    server, port = make_url(postgres_url), free_port()
    login = f"user={server.username}" + (f" password={server.password}" if server.password else "")
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host={server.host} port={server.port or 5432} {login}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_idle_timeout = 5\n"
            # Each transaction gets another server connection, so state left on one is missed.
            "server_round_robin = 1\n"
        )
        as_user = ["--user", "nobody"] if os.geteuid() == 0 else []
        with running([program("pgbouncer"), *as_user, settings], Path(folder, "log"), port=port):
            yield server.set(host="127.0.0.1", port=port)


@contextmanager
def mysql():
    home, port = CACHE / "mysql", free_port()
    if not (home / "empty-data").exists():
        lacking("the MySQL server (run .ci/mysql)")
    with tempfile.TemporaryDirectory() as folder:
        data = shutil.copytree(home / "empty-data", Path(folder, "data"))
        command = [home / "bin" / "mysqld", "--no-defaults", f"--user={getpass.getuser()}"]
        command += [f"--datadir={data}", f"--socket={folder}/socket", "--mysqlx=OFF"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--skip-log-bin"]
        command += ["--innodb-redo-log-capacity=16M", "--innodb-flush-log-at-trx-commit=2"]
        with running([*command, "--performance-schema=OFF"], Path(folder, "log"), port=port):
            yield make_url(f"mysql+pymysql://root@127.0.0.1:{port}/mysql")
