import sqlite3
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import pytest

from decision.store.db.database import Database
from tests.support.hosts import counted, environment, on, run_host, stored, write_host
from tests.support.needs import eventually, free_port, module, program
from tests.support.servers import running

FORK = """
def in_child(work):
    if not (pid := os.fork()):
        import faulthandler
        faulthandler.dump_traceback_later(100, exit=True)
        work()
        sys.exit()
    return lambda: os.waitpid(pid, 0)[1] == 0 or sys.exit("the child failed")
"""


def run_forking(code, url, mode="SHADOW"):
    return run_host(FORK + dedent(code), url, mode)


@pytest.mark.parametrize(
    ("empty_url", "mode"),
    [("sqlite", "SHADOW"), ("sqlite", "ACTIVE"), ("postgresql", "ACTIVE"), ("mariadb", "SHADOW")],
    indirect=["empty_url"],
)
def test_forks_in_the_midst_of_traffic_lose_and_repeat_nothing(mode, db, database_url):
    output, log = run_forking(
        """
        done, made = threading.Event(), []

        def traffic():
            while not done.wait(0.001):
                made.append(scenario.decide("old", subject=f"parent{len(made)}"))

        scenario.decide("old", subject="before")
        (thread := threading.Thread(target=traffic)).start()
        for n in range(6):
            in_child(lambda: scenario.decide("old", subject=f"child{n}"))()
        done.set()
        thread.join()
        scenario.decide("old", subject="after")
        assert layer.flush(100)
        print(len(made))
        """,
        database_url,
        mode,
    )
    parents = [f"parent{n}" for n in range(int(output))]
    expected = sorted(["before", "after", *parents, *(f"child{n}" for n in range(6))])
    assert stored(db) == expected, log
    assert counted(db) == {"PROPOSED": len(expected)}


def test_a_child_keeps_its_sqlite_rows_when_the_parent_closes_the_file_first():
    # A child that took its parent's locks for its own would write to a log that was deleted.
    run_forking(
        """
        other = DecisionLayer()
        scenario.decide("old", subject="parent")
        layer.flush()
        with other.database.read():
            pass
        (opened, has_opened), (closed, has_closed) = os.pipe(), os.pipe()

        def child():
            scenario.decide("old", subject="early")
            layer.flush()
            os.write(has_opened, b".")
            os.read(closed, 1)
            scenario.decide("old", subject="late")
            layer.flush()
            os._exit(0)

        wait = in_child(child)
        os.read(opened, 1)
        layer.close()
        other.close()
        os.write(has_closed, b".")
        wait()
        """,
        "sqlite:///new.db",
    )
    with closing(Database("sqlite:///new.db")) as db:
        assert stored(db) == ["early", "late", "parent"]
    with closing(sqlite3.connect("new.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@on("sqlite")
def test_a_fork_waits_for_a_sqlite_transaction_that_is_under_way(db, database_url):
    run_forking(
        """
        writing = threading.Event()

        def write():
            with layer.database.write():
                writing.set()
                time.sleep(0.5)

        threading.Thread(target=write).start()
        writing.wait()
        in_child(lambda: scenario.decide("old", subject="child"))()
        """,
        database_url,
    )
    assert stored(db) == ["child"]


@on("sqlite")
def test_a_child_forked_inside_a_sqlite_transaction_leaves_the_file_alone(db, database_url):
    _, log = run_forking(
        """
        def child():
            assert scenario.decide("old", subject="child").value == "old"
            layer.close(0.5)
            os._exit(0)

        with layer.database.write():
            in_child(child)()
        scenario.decide("old", subject="parent")
        """,
        database_url,
        "ACTIVE",
    )
    assert stored(db) == ["parent"]
    assert "this process was forked while" in log


@on("sqlite")
def test_a_fork_waits_for_a_module_that_a_provider_is_importing(db, database_url):
    Path("slow.py").write_text(
        "import time, __main__\n__main__.importing.set()\ntime.sleep(0.5)\nANSWER = 'new'"
    )
    run_forking(
        """
        importing = threading.Event()

        def provider(request):
            import slow
            return slow.ANSWER

        scenario.decide("old", subject="parent")
        importing.wait()
        in_child(lambda: scenario.decide("old", subject="child"))()
        """,
        database_url,
    )
    assert counted(db) == {"PROPOSED": 2}


@on("postgresql")
def test_a_decision_made_before_a_fork_takes_its_outcome_in_the_child(db, database_url, make_layer):
    run_forking('in_child(scenario.decide("old").applied)()', database_url)
    [record] = make_layer(database_url=database_url).records("ROUTE")
    assert record.outcome == "OBSERVED"


@on("sqlite")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_of_multiprocessing_store_all_before_they_end(method, db, database_url):
    run_host(
        f"""
        import multiprocessing

        def work(name):
            for n in range(50):
                scenario.decide("old", subject=f"{{name}}{{n}}")

        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            scenario.decide("old", subject="parent")
            (child := context.Process(target=work, args=["child"])).start()
            pool = context.Pool(1, maxtasksperchild=1)
            pool.map(work, ["a", "b"], chunksize=1)
            pool.close()
            pool.join()
            child.join()
        """,
        database_url,
    )
    children = [f"{name}{n}" for name in ("child", "a", "b") for n in range(50)]
    assert stored(db) == sorted(["parent", *children])


@on("sqlite")
def test_celery_children_that_end_after_one_task_store_every_record(db, database_url):
    celery, port = module("celery"), free_port()
    broker = f"redis://127.0.0.1:{port}"
    write_host(
        f"""
        from celery import Celery

        app = Celery(broker={broker!r})
        scenario.decide("old", subject="import")

        def provider(request):
            time.sleep(1.2)  # Longer than a child lingers.
            return "new"

        @app.task(name="route")
        def route(subject):
            scenario.decide("old", subject=subject, refs={{"run": os.getpid()}})
        """
    )
    redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    worker = [program("celery"), "--app", "host", "worker", "--pool", "prefork"]
    worker += ["--concurrency", 3, "--max-tasks-per-child", 1, "--without-mingle"]
    subjects = [f"task{n}" for n in range(6)]
    with (
        running(redis, "redis.log", port=port),
        running(worker, "worker.log", env=environment(database_url)),
        celery.Celery(broker=broker, set_as_current=False) as client,
    ):
        for subject in subjects:
            client.send_task("route", [subject])
        eventually(lambda: stored(db) == ["import", *subjects], timeout=120)
    with db.read() as connection:
        refs = connection.exec_driver_sql("SELECT DISTINCT refs FROM decision_record").all()
    assert len(refs) == 7
