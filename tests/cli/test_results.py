import json

import pytest
from click.testing import CliRunner
from plans import claim

from gpq.cli._main import main
from gpq.engine.expression._formula import Formula
from gpq.service._records import Plan, PlannedRun, Result, RunSpec, Snapshot
from gpq.service.store._attempts import fail, finish
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan

FORMULA = Formula._linear(0.1, [1 / 3], ["dose (Gy)"])
DOSE = {"name": "dose (Gy)", "kind": "number", "levels": [], "typical": 1.0}
ENCODING = {"features": [DOSE], "impute": False, "pairing": None}
MODEL = {"format": 1, "target": "y", "encoding": ENCODING, "expression": FORMULA.to_json()}


def planned(method, repeat):
    spec = RunSpec(
        kind="regression",
        algorithm=method,
        revision=1,
        params={},
        snapshot="key",
        split={"scheme": "holdout", "n_test": [30], "seed": repeat},
        seed=repeat,
    )
    return PlannedRun(dataset="table", method=method, repeat=repeat, spec=spec)


@pytest.fixture(scope="module")
def gpq(tmp_path_factory):
    """The command, on a database where rf beats lr, and svm has one failure and four queued."""
    url = f"sqlite:///{tmp_path_factory.mktemp('results') / 'gpq.db'}"
    runs = [planned(method, repeat) for method in ("lr", "rf", "svm") for repeat in range(5)]
    snapshots = [Snapshot(key="key", payload=b"")]
    with Store(url) as store:
        record_plan(store, Plan(name="trial", grid="", snapshots=snapshots, runs=runs))
        for index in range(10):
            score = (0.5 if index < 5 else 0.8) + index**2 / 1000
            result = Result(
                metrics={"train_r2": score, "test_r2": score, "n_train": 70, "n_test": 30},
                size=FORMULA.size,
                formula=str(FORMULA),
                model=MODEL,
            )
            finish(store, claim(store, "trial", "worker"), result)
        fail(store, claim(store, "trial", "worker"), "out of memory")
    return lambda *args: CliRunner().invoke(main, [*map(str, args), "--db", url])


def test_the_report_goes_to_stdout_and_its_warning_to_stderr(gpq):
    outcome = gpq("report", "--format", "json")
    assert outcome.exit_code == 0
    assert json.loads(outcome.stdout)["datasets"][0]["best"] == "rf"
    assert "only 10 of 15 runs are done" in outcome.stderr


def test_the_report_can_go_to_a_file(gpq, tmp_path):
    options = ("--format", "markdown", "--test", "rank-sum", "--correction", "none")
    assert gpq("report", "trial", *options, "-o", tmp_path / "report.md").stdout == ""
    written = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert written == gpq("report", *options).stdout
    assert "| rf | > | . |" in written


def test_runs_lead_to_their_models(gpq):
    records = json.loads(gpq("runs", "--format", "json").stdout)
    assert [record["status"] for record in records] == ["done"] * 10 + ["failed"] + ["queued"] * 4
    assert str(FORMULA) in gpq("show", records[0]["id"]).stdout
    assert "out of memory" in gpq("show", records[10]["id"]).stdout


def test_bad_input_exits_with_2(gpq, tmp_path):
    missing = tmp_path / "missing" / "report.txt"
    for args in (["report", "-o", missing], ["runs", "tiral"], ["show", 999]):
        outcome = gpq(*args)
        assert (outcome.exit_code, outcome.stdout) == (2, "")
        assert str(args[-1]) in outcome.stderr
