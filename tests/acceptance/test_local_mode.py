"""The command, as real processes that receive real signals."""

import os
import signal
import subprocess
import sys
from operator import itemgetter

import psutil
from acceptance.studies import ended
from commands import column, shown, sql
from servers import wait_until, without_workers

from gpq.service import load_runs, submit

LR = 'algorithm = "lr"'
GP = 'algorithm = "gp-gomea"\npopulation_size = 100\nmax_generations = 3'
SHORT = 'algorithm = "gp-gomea"\nmax_seconds = 0.7'
ENDLESS = 'algorithm = "gp-gomea"\nmax_seconds = 600'


def test_an_interrupted_or_killed_submit_resumes(study):
    command = "submit", study.grid(LR, SHORT), "--workers", "1"

    process = study.start(*command)
    study.worker_on(2)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does on Ctrl-C
    code, _, messages = ended(process)
    assert code == 130
    assert "go on" in messages
    assert column(study.url, "study") == ["done", "queued"]
    finished = shown(study.url, 1)

    process = study.start(*command)
    study.worker_on(2)
    process.kill()  # the worker outlives it, and must notice
    ended(process)
    assert itemgetter("status", "attempts")(shown(study.url, 2)) == ("queued", 0)

    process = study.start(*command)
    study.worker_on(2)
    os.killpg(process.pid, signal.SIGKILL)  # nobody is left to hand the run back
    ended(process)
    assert column(study.url, "study") == ["done", "running"]
    # Resuming must not need the lease to expire.
    sql(study.url, "UPDATE runs SET lease_expires_at = 1e12 WHERE id = 2")
    assert "No worker" in study.run("status")[1]

    code, report, _ = study.run(*command)
    assert code == 0
    assert "gp-gomea" in report
    assert shown(study.url, 1) == finished
    assert itemgetter("status", "attempts")(shown(study.url, 2)) == ("done", 2)


def test_a_run_that_keeps_losing_its_process_fails_alone_and_can_be_retried(study):
    process = study.start("submit", study.grid(SHORT, LR), "--workers", "1")
    pid = None
    for _ in range(3):
        pid = study.worker_on(1, other_than=pid)
        assert psutil.Process(pid).ppid() == process.pid
        os.kill(pid, signal.SIGKILL)
    code, _, messages = ended(process)
    assert code == 1
    assert "lost its worker 3 times" in messages
    assert column(study.url, "study") == ["failed", "done"]
    assert study.run("retry", "study")[0] == 0
    assert column(study.url, "study", "attempts") == [4, 1]


def test_cancel_stops_a_search_and_spares_what_another_experiment_wants(study):

    study.run("submit", study.grid(LR, name="other"), without_workers())
    process = study.start("submit", study.grid(ENDLESS, LR), "--workers", "1")
    pid = study.worker_on(2)
    assert f":{pid})" in study.run("status")[1]
    code, output, _ = study.run("cancel", "study")
    assert code == 0
    assert "cancelled 1 run" in output
    assert "Spared 1 run" in output
    assert ended(process)[0] == 1
    assert column(study.url, "study") == ["cancelled", "queued"]


def test_results_do_not_depend_on_workers_database_or_order(study, postgres):
    submit(study.grid(GP, repeats=2), db=study.url, workers=1)
    before = [shown(study.url, run) for run in column(study.url, "study", "id")]
    grid = study.grid(LR, GP, repeats=3)
    submit(grid, db=study.url, workers=1)
    for old in before:
        assert shown(study.url, old["id"]) | {"places": None} == old | {"places": None}

    url = postgres.new_database()
    submit(grid, db=url, workers=2)
    one, two = (load_runs(db=db).drop(columns=["id", "seconds"]) for db in (study.url, url))
    assert list(one.status) == ["done"] * 6
    assert one.equals(two)


def test_an_unguarded_script_submits_and_predicts(study):
    script = study.folder / "script.py"
    script.write_text(f"""
from sklearn.datasets import load_diabetes
from gpq.service import load_model, load_runs, submit
print(submit({study.grid(LR, repeats=2).name!r}, workers=2))
print(len(load_model(load_runs().id[0]).predict(load_diabetes(as_frame=True).data)))
""")
    done = subprocess.run(
        [sys.executable, script], cwd=study.folder, capture_output=True, text=True, timeout=120
    )
    assert done.stdout.split() == ["study", "442"], done.stderr


def test_a_dry_run_or_a_bad_grid_stores_nothing(study):
    code, output, _ = study.run("submit", study.grid(LR, GP, repeats=3), "--dry-run")
    assert code == 0
    assert "6 runs" in output
    code, _, messages = study.run("submit", study.grid(LR, 'algorithm = "gp-gomae"'))
    assert code == 2
    assert "gp-gomea" in messages
    assert not (study.folder / "gpq.db").exists()


def test_a_submit_whose_grid_is_replaced_says_so(study):
    process = study.start("submit", study.grid(ENDLESS), "--workers", "1")
    study.worker_on(1)
    assert study.run("submit", study.grid(LR))[0] == 0
    code, report, messages = ended(process)
    assert (code, report) == (1, "")
    assert "was replaced" in messages and "study@1" in messages


def test_a_submit_waits_out_an_outage_of_postgresql(study, postgres):
    study.url = url = postgres.new_database()
    process = study.start("submit", study.grid(SHORT, LR), "--workers", "1", "--db", url)
    study.worker_on(1)
    postgres.stop()
    try:
        wait_until(lambda: "Waiting until it is back" in process.messages.read_text())
    finally:
        postgres.start()
    code, report, _ = ended(process)
    assert code == 0 and "all done" in report
    assert column(study.url, "study", "attempts") == [1, 1]
