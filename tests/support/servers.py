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


class _Postgres:
    def __init__(self, folder):
        self._data, self._port = Path(folder, "data"), free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8")

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--log", self._data / "log", "--options", options)

    def stop(self, check=True):
        self._run("pg_ctl", "stop", "--mode=fast", check=check)

    def _run(self, name, *arguments, check=True):
        # Debian keeps these off the path.
        found = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
        command = [found or program(name), "--pgdata", self._data, *arguments]
        user = "nobody" if os.geteuid() == 0 else None
        subprocess.run(command, check=check, user=user, cwd="/", stdout=subprocess.DEVNULL)


@contextmanager
def postgres():
    """A PostgreSQL that the test may stop and start."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        server = _Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop(check=False)


@contextmanager
def tls_proxy(url):
    """The https address of an nginx in front of `url`. It passes on the Host header alone."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        certificate = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
        certificate += ["-keyout", "key.pem", "-out", "cert.pem"]
        subprocess.run(
            [program("openssl"), *certificate], cwd=folder, check=True, capture_output=True
        )
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        Path(folder, "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {} http { access_log off; "
            + "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
            + f"server {{ listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; "
            "ssl_certificate_key key.pem; "
            f"location / {{ proxy_pass {url}; proxy_set_header Host $http_host; }} }} }}"
        )
        command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with running(command, Path(folder, "log"), port=port):
            yield f"https://127.0.0.1:{port}"
