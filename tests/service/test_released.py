"""Databases as releases wrote them, with every kind of run. Each must stay usable, whole."""

import io
import json
import re
import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import invoke

from gpq.service import load_model

pytestmark = pytest.mark.usefixtures("without_forks")

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module", params=sorted(FIXTURES.glob("release_*.sql")), ids=lambda p: p.stem)
def upgraded(request, tmp_path_factory):
    """The release's files and its upgraded database, and what the release gave."""
    folder = tmp_path_factory.mktemp("release")
    shutil.copytree(request.param.with_suffix(""), folder, dirs_exist_ok=True)
    with closing(sqlite3.connect(folder / "gpq.db")) as database:
        database.executescript(request.param.read_text("utf-8"))
    assert invoke(["db", "upgrade", f"--db={folder}/gpq.db"]).exit_code == 0
    return folder, json.loads(request.param.with_suffix(".json").read_text("utf-8"))


@pytest.fixture
def expected(upgraded, command):
    shutil.copytree(upgraded[0], ".", dirs_exist_ok=True)
    return upgraded[1]


def query(statement):
    with closing(sqlite3.connect("gpq.db")) as database:
        return database.execute(statement).fetchall()


def assert_holds(found, released):
    """Later releases may add keys, and the lists of pairs are kept in part."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(found[key], value)
    elif isinstance(released, list):
        for item, value in zip(found[: len(released)], released, strict=True):
            assert_holds(item, value)
    else:
        assert found == (pytest.approx(released) if isinstance(released, float) else released)


def without_pooled_scores(released):
    """Those releases took the mean of the folds' R² and slopes."""
    if isinstance(released, list):
        return list(map(without_pooled_scores, released))
    if not isinstance(released, dict):
        return released
    if released.get("metric") in ("r2", "slope"):
        return {key: released[key] for key in ("dataset", "method", "metric")}
    if released.get("score") == "r2":
        methods = [{"name": m["name"], "train": m["train"]} for m in released["methods"]]
        return {"name": released["name"], "methods": methods}
    return {key: without_pooled_scores(v) for key, v in released.items() if key != "test_slope"}


@pytest.mark.slow
def test_runs_are_listed_and_shown(command, expected):
    for name, runs in expected["runs"].items():
        listed = json.loads(command(f"runs {name} --format json").stdout)
        for found, run in zip(listed, runs, strict=True):
            assert found.items() >= run.items()
            shown = command(f"show {run['id']}").stdout
            formula = run.get("formula", run["status"])
            # With more than two classes, the listing has a list of formulas.
            parts = formula[1:-1].split(", ") if formula.startswith("[") else formula.split("; ")
            assert all(part in shown for part in parts)


@pytest.mark.slow
def test_reports_give_the_numbers_that_they_gave(command, expected):
    for name, released in json.loads(Path("reports.json").read_text("utf-8")).items():
        report = json.loads(
            command(f"report {name} --format json --test {released['test']}").stdout
        )
        if "out-of-fold" in str(report) and "out-of-fold" not in str(released):
            released = without_pooled_scores(released)
        assert_holds(report, released)
        texts = {
            f: command(f"report {name} --full --format {f}").stdout
            for f in ("text", "latex", "csv")
        }
        for method in (m for dataset in released["datasets"] for m in dataset["methods"]):
            if summary := method.get("test") or method["train"]:
                mean = summary["mean"]
                assert f"{mean:.3f}" in texts["text"] or f"{mean:.3g}" in texts["text"]
                assert f"{mean:.3f}" in texts["latex"] or f"{mean:.3g}" in texts["latex"]
                assert repr(mean) in texts["csv"]


@pytest.mark.slow
def test_a_released_grid_finds_its_runs_unless_their_algorithm_has_changed(command, expected):
    state = "SELECT id, key, status, attempts FROM runs ORDER BY id"
    before, grids = query(state), dict(query("SELECT name, grid FROM experiments"))
    for name, grid in grids.items():
        # No release reads files into the snapshots of "pairs". An earlier version has an @.
        if grid.startswith(("# One run", "# By `gpq ")) or name == "pairs" or "@" in name:
            continue
        Path(f"{name}.toml").write_text(grid, "utf-8")
        has_failed_run = any(run["status"] == "failed" for run in expected["runs"][name])
        listing = command(f"runs {name} --format json").stdout
        first = command(f"submit {name}.toml --workers 1", code=int(has_failed_run)).stderr
        if f"kept as {name}@" in first:
            version = re.search(rf"{name}@\d+", first)[0]
            assert command(f"runs {version} --format json").stdout == listing
        again = command(f"submit {name}.toml --dry-run").output
        assert " 0 to compute" in again and "would be kept" not in again
    assert query(state)[: len(before)] == before
    # A run is computed again only if no stored one has its algorithm and revision.
    known = f"SELECT kind, algorithm, revision FROM runs WHERE id {{}} {before[-1][0]}"
    assert set(query(known.format("<="))).isdisjoint(query(known.format(">")))


@pytest.mark.parametrize("upgraded", [FIXTURES / "release_4c.sql"], indirect=True, ids=["4c"])
def test_a_law_keeps_its_covariance_its_noise_and_its_rivals(command, expected):
    for run, law in expected["laws"].items():
        assert_holds(json.loads(command(f"show {run} --format json").stdout), law["shown"])
        ends = load_model(run).predict_interval(pd.DataFrame([expected["row"]]))
        assert np.ravel(ends) == pytest.approx(law["interval"])


@pytest.mark.slow
def test_each_kind_of_search_can_be_resumed(command, expected):
    searches = (
        "SELECT max(id) FROM runs WHERE status = 'done' AND algorithm IN ('symbolic', 'gp-gomea', "
        "'sgp') AND CAST(params AS text) NOT LIKE '%\"form\": \"%' "
        "AND CAST(params AS text) NOT LIKE '%additive%' AND kind != 'dynamics' "
        "GROUP BY kind, algorithm"
    )
    for (run,) in query(searches):
        command(f"resume {run} --max-evaluations 500")
        [(id,)] = query("SELECT max(id) FROM runs")
        child = json.loads(command(f"show {id} --format json").stdout)
        assert child["parent"] == run and child["formula"]


@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*is missing in row")
def test_models_predict_what_they_did(expected):
    row = pd.DataFrame([expected["row"]])
    for run, prediction in expected["predictions"].items():
        model = load_model(run)
        assert model.predict(row)[0] == pytest.approx(prediction)
        if chances := expected.get("probabilities", {}).get(run):
            assert np.ravel(model.probability(row)) == pytest.approx(chances)
    for run, gut in expected.get("simulations", {}).items():
        with warnings.catch_warnings(action="ignore"):  # its start may be outside a fold's range
            assert load_model(run).predict(pd.read_csv("one.csv")).gut.tolist() == pytest.approx(
                gut
            )


@pytest.mark.parametrize("upgraded", [FIXTURES / "release_3.sql"], indirect=True, ids=["release_3"])
def test_checksums_final_fits_and_deleted_ids_still_hold(command, expected):
    command("export law --with-data -o law.db")
    [(deleted,)] = query("SELECT id FROM deleted_runs")
    assert "final fits: final" in command("delete survival --yes").stdout
    command("fit t.csv --target y --predictors age --group subject --algorithm lr --name new")
    assert json.loads(command("runs new --format json").stdout)[0]["id"] == deleted + 1


def test_stored_predictions_are_read_back(command, expected):
    for run, released in expected.get("first_test_rows", {}).items():
        printed = pd.read_csv(io.StringIO(command(f"predictions {run}").stdout))
        assert_holds(printed[printed.part == "test"].iloc[0], released)
