"""Ends that skip atexit. Nothing is lost, and the host's signals and exit status stay its own."""

import signal
from signal import SIGTERM
from textwrap import dedent

import pytest
from sqlalchemy import func, select

from decision.store import tables
from tests.support.hosts import environment, on, run_host, start_host, write_host
from tests.support.needs import eventually, free_port, module, program
from tests.support.servers import running

pytestmark = on("sqlite")

WORK = """
import signal

def work(n):
    scenario.decide("old", subject=n).applied()
    scenario.label("new", subject=n)

def some():
    for n in range(50):
        work(n)

def is_caught():
    caught = open("/proc/self/status").read().split("SigCgt:")[1].split()[0]
    return int(caught, 16) >> signal.SIGTERM - 1 & 1

def wait():
    print("waiting", flush=True)
    while True:  # A signal that comes just before a sleep is handled only after it.
        time.sleep(0.1)
"""


def kept(db):
    """How many records, outcomes and labelled records there are, and workers left behind."""
    labelled = select(tables.record).where(tables.record.c.label == "new").subquery()
    sources = (tables.record, tables.outcome, labelled, tables.worker)
    return tuple(db.column(select(func.count()).select_from(one))[0] for one in sources)


def terminated(code, url):
    """The exit status, output and log of a host that gets SIGTERM once it has printed a line."""
    with start_host(write_host(WORK + dedent(code)), url) as host:
        try:
            host.stdout.readline()
            host.terminate()
            output, log = host.communicate(timeout=60)
        finally:
            host.kill()
    return host.returncode, output, log


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_leaving_a_pool_loses_nothing(db, database_url, method):
    code = f"""
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        pool.map(work, range(400))
"""
    _, log = run_host(WORK + code, database_url)
    assert (kept(db), log) == ((400, 400, 400, 0), "")


def test_an_rq_job_loses_nothing(db, database_url):
    rq, redis, port = module("rq"), module("redis"), free_port()
    server = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    write_host(WORK)
    with running(server, "redis.log", port=port), redis.Redis("127.0.0.1", port) as connection:
        jobs = [rq.Queue(connection=connection).enqueue("host.work", n) for n in range(3)]
        worker = [program("rq"), "worker", "--burst", "--url", f"redis://127.0.0.1:{port}"]
        with running(worker, "worker.log", env=environment(database_url)) as process:
            eventually(lambda: all(job.is_finished for job in jobs), timeout=120)
            eventually(lambda: kept(db) == (3, 3, 3, 0))
            process.kill()  # RQ may take a minute to leave its channel.


@pytest.mark.parametrize(
    "code",
    [
        "some(); wait()",
        "thread = threading.Thread(target=some); thread.start(); thread.join(); wait()",
        """
        import asyncio
        async def main():
            some()
            print(flush=True)
            await asyncio.sleep(100)
        asyncio.run(main())
        """,
        "some(); print(flush=True); os.kill(os.getpid(), signal.SIGTERM); print('not reached')",
        "some(); print(flush=True); signal.raise_signal(signal.SIGTERM); print('not reached')",
        """
        def clean_up(*_):
            signal.signal(signal.SIGTERM, earlier)
            os.kill(os.getpid(), signal.SIGTERM)
        some()
        earlier = signal.signal(signal.SIGTERM, clean_up)
        wait()
        """,
        """
        import asyncio
        async def main():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print)
            work(0)
        asyncio.run(main())
        while not is_caught():
            time.sleep(0.01)
        for n in range(1, 50):
            work(n)
        wait()
        """,
    ],
    ids=["plain", "thread", "asyncio", "kill", "raise", "handler that dies", "handler that went"],
)
def test_sigterm_stores_everything_and_still_kills(db, database_url, code):
    assert terminated(code, database_url) == (-SIGTERM, "", "")
    assert kept(db) == (50, 50, 50, 0)


@pytest.mark.parametrize("then", ["wait()", "layer.close(); print('not reached')"])
def test_sigterm_on_a_thread_that_python_does_not_know(db, database_url, then):
    """As on a thread that is just starting, which a busy server always has."""
    code = f"""
        import ctypes
        some()
        print(flush=True)
        libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        libc.pthread_create(ctypes.byref(thread), None, libc["raise"], signal.SIGTERM)
        libc.pthread_join(thread, None)
        {then}
        """
    with start_host(write_host(WORK + dedent(code)), database_url) as host:
        output, log = host.communicate(timeout=60)
    assert (host.returncode, "not reached" in output, log) == (-SIGTERM, False, "")
    assert kept(db) == (50, 50, 50, 0)


@pytest.mark.parametrize(
    "code",
    [
        "signal.alarm(15)",
        "signal.alarm(15); libc.signal(15, ctypes.c_void_p(libc.signal(15, None)))",
        "signal.alarm(15); signal.siginterrupt(15, False)",
        "faulthandler.unregister(15); faulthandler.register(15, chain=True)",
    ],
)
def test_a_hosts_alarm_or_its_work_on_the_handler_is_not_taken_for_sigterm(db, database_url, code):
    code = f"""
import ctypes, faulthandler
libc = ctypes.CDLL(None)
libc.signal.restype = ctypes.c_void_p
some()
{code}
time.sleep(0.8)
signal.alarm(0)
"""
    run_host(WORK + code, database_url)
    assert kept(db) == (50, 50, 50, 0)


def test_a_loop_that_is_terminated_gets_no_further_answer(db, database_url):
    code = """
        for n in range(10**6):
            work(n)
            os.write(1, b"\\n" if n == 100 else b".")
            time.sleep(0.001)
        """
    with start_host(write_host(WORK + dedent(code)), database_url) as host:
        done = len(host.stdout.readline())
        host.terminate()
        done += len(host.stdout.read())
    records, outcomes, labels, _ = kept(db)
    assert host.returncode == -SIGTERM and labels == done and records == outcomes <= done + 1


@pytest.mark.parametrize("order", ["install(); some()", "some(); install()"])
def test_the_hosts_handler_runs_and_sees_the_default_before_it(db, database_url, order):
    code = f"""
        def install():
            earlier = signal.signal(signal.SIGTERM, lambda *_: print(earlier.name) or sys.exit(7))
        {order}
        time.sleep(0.6)
        work(50)
        wait()
        """
    assert terminated(code, database_url) == (7, "SIG_DFL\n", "")
    assert kept(db) == (51, 51, 51, 0)


def test_an_ignored_sigterm_stays_ignored(db, database_url):
    code = """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        some()
        print(flush=True)
        sys.stdin.read()
        os.kill(os.getpid(), signal.SIGTERM)
        print("alive")
        """
    assert terminated(code, database_url) == (0, "alive\n", "")


def test_terminating_a_child_at_once_ends_the_child_alone(db, database_url):
    code = """
import multiprocessing
some()
for _ in range(10):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
    child.start()
    child.terminate()
    child.join()
    assert child.exitcode == -signal.SIGTERM
work(50)
"""
    run_host(WORK + code, database_url)
    assert kept(db) == (51, 51, 51, 0)


def test_os_exit_keeps_its_status_and_can_still_be_pickled(db, database_url):
    code = "import pickle; some(); pickle.loads(pickle.dumps(os._exit))(9)"
    with start_host(write_host(WORK + code), database_url) as host:
        assert host.wait(100) == 9
    assert kept(db) == (50, 50, 50, 0)


@pytest.mark.parametrize("call", ["os.execlp(name, name)", "os.execvpe(name, [name], {})"])
def test_a_restart_by_exec_loses_nothing_and_one_that_fails_goes_on(db, database_url, call):
    code = f"""
for number, name in enumerate(["no-such-program", "true"]):
    work(number)
    assert os.execve in os.supports_fd
    try:
        {call}
    except FileNotFoundError:
        pass
print("not reached")
"""
    assert run_host(WORK + code, database_url) == ("", "")
    assert kept(db) == (2, 2, 2, 0)


THE_TRAPS = """
import socket, stat
some()
numbers = [n for n in range(3, 100) if os.path.exists(f"/dev/fd/{n}")]
taken = [n for n in numbers if stat.S_ISSOCK(os.fstat(n).st_mode)]
"""


def test_a_stray_write_is_not_taken_for_sigterm(db, database_url):
    """As to a standard output that was closed, and whose number the trap has got."""
    code = "print([os.write(n, b'hello') for n in taken]); time.sleep(0.3)"
    assert run_host(WORK + THE_TRAPS + code, database_url) == ("[5, 5]\n", "")
    assert kept(db) == (50, 50, 50, 0)


def test_a_host_that_reuses_the_traps_descriptors_keeps_what_its_sockets_get(db, database_url):
    code = """
ends = socket.socketpair()
for end, number in zip(ends, taken, strict=True):
    os.dup2(end.fileno(), number)
    end.send(b"Stack")
time.sleep(0.6)
print({end.recv(9, socket.MSG_DONTWAIT) for end in ends})
layer.close()
layer = DecisionLayer({"provider": "own"}, providers={"own": provider})
scenario = layer.scenario("ROUTE", scenario.question)
work(50)
"""
    assert run_host(WORK + THE_TRAPS + code, database_url) == ("{b'Stack'}\n", "")
    assert kept(db) == (51, 51, 51, 0)


def test_nothing_is_left_open_at_exit(db, database_url):
    code = "import warnings; warnings.simplefilter('error'); some()"
    assert run_host(WORK + code, database_url) == ("", "")


def test_a_process_that_never_lets_go_of_the_gil_is_still_ended(db, database_url):
    code = "import re; some(); print(flush=True); re.match('(a+)+$', 'a' * 99 + 'b')"
    assert terminated(code, database_url)[0] in (-SIGTERM, -signal.SIGALRM)


def test_a_closed_layer_leaves_no_handler_behind(db, database_url):
    code = "some(); assert is_caught(); layer.close(); assert not is_caught()"
    run_host(WORK + code, database_url)


def test_sigterm_stores_everything_under_gevent(db, database_url):
    module("gevent")
    code = (
        "from gevent import monkey, spawn; monkey.patch_all(ssl=False); spawn(some).join(); wait()"
    )
    assert terminated(code, database_url) == (-SIGTERM, "", "")
    assert kept(db) == (50, 50, 50, 0)
