"""Systems of equations: their scores, reports, predictions and exports, against SciPy and R."""

import io
import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from courses import DATASET, FLAGS, QUICK, QUICKLY, STARTS, courses, exact, save
from grids import write_grid
from scipy.integrate import solve_ivp
from servers import find_binary
from sklearn.metrics import r2_score

from gpq.service import load_model
from gpq.service.store._attempts import model_checksum

pytestmark = pytest.mark.usefixtures("without_forks")

STATES = ["gut", "blood"]


def as_json(command, arguments):
    return json.loads(command(f"{arguments} --format json").stdout)


def as_table(command, arguments):
    return pd.read_csv(io.StringIO(command(arguments).stdout))


def exported(command, run):
    exec(command(f"show {run} --format python").stdout, module := {})
    return module


def solved(rates, start, t, *inputs):
    options = {"t_eval": t, "args": inputs, "rtol": 1e-10, "atol": 1e-12, "max_step": 0.05}
    return solve_ivp(rates, (t[0], t[-1]), start, **options).y.T


def submit(command, table, keys="", top="", method=QUICK):
    save(table)
    command(f"submit {write_grid(DATASET + keys, method, top)}")
    return as_json(command, "runs")


def test_left_out_trajectories_are_scored_from_their_first_rows(command):
    table = courses().assign(blood=lambda t: 1000 * t.blood)
    runs, measured, simulated, still = submit(command, table), [], [], []
    for run, (_, own) in zip(runs, table.groupby("run"), strict=True):
        X = own[STATES].to_numpy()
        measured.append(X[1:])
        simulated.append(solved(exported(command, run["id"])["rates"], X[0], own.hour.values)[1:])
        still.append(0 * X[1:] + X[0])
        assert (run["n_train"], run["n_test"]) == (60, 20)
        assert run["test_r2"] == pytest.approx(r2_score(measured[-1], simulated[-1]), abs=1e-7)
    measured, simulated, still = map(np.vstack, (measured, simulated, still))
    report = as_json(command, "report")
    found = {estimate["metric"]: estimate["value"] for estimate in report["estimates"]}
    each = r2_score(measured, simulated, multioutput="raw_values")
    pooled = r2_score(measured, simulated, multioutput="variance_weighted")
    assert [found[key] for key in ("r2", "r2_pooled", "r2[gut]", "r2[blood]")] == pytest.approx(
        [each.mean(), pooled, *each], abs=1e-7
    )
    assert found["rmse[gut]"] == pytest.approx(np.sqrt(np.mean((measured - simulated)[:, 0] ** 2)))
    (method,) = report["dynamics"][0]["methods"]
    assert method["no_change"]["r2"] == pytest.approx(r2_score(measured, still))
    assert f"R² is {each.mean():.3f}" in command("report").stdout and each.min() > 0.99


def test_replicates_and_gaps_at_the_start(command):
    table = pd.concat([courses(seed=0), courses(seed=1)], ignore_index=True)
    times = np.unique(table.hour)
    table.loc[table.hour == 0, "blood"] = np.nan
    table.loc[table.hour == times[1], "gut"] = np.nan
    run, own = submit(command, table)[0], table[table.run == 1]
    means = own.groupby("hour")[STATES].mean().interpolate("index")
    path = solved(exported(command, 1)["rates"], means.iloc[1], times[1:])
    for column, (state, first) in enumerate([("gut", 3), ("blood", 2)]):
        rows = own[own.hour >= times[first]]
        simulated = path[times[1:].searchsorted(rows.hour), column]
        assert run[f"test_r2[{state}]"] == pytest.approx(r2_score(rows[state], simulated), abs=1e-7)


@pytest.mark.parametrize("starts", [STARTS[:1], STARTS[:2]], ids=["end", "trajectory"])
def test_no_test_row_reaches_the_fit(command, starts):
    table = courses(starts, 30)
    first = submit(command, table)[0]
    for _ in range(2):  # the second replaces the first
        command("predictions 1 -o rows.csv")
    is_test = pd.read_csv("rows.csv").part == "test"
    assert is_test.tolist() == (
        [False] * 21 + [True] * 9 if len(starts) == 1 else list(table.run == 1)
    )
    table.loc[is_test, STATES] *= 3
    second = submit(command, table)[0]
    assert (
        second["formula"] == first["formula"]
        and second["test_rmse[gut]"] != first["test_rmse[gut]"]
    )


def test_the_end_continues_from_the_fitted_state(command):
    (run,) = submit(command, table := courses(STARTS[:1], 30))
    end = as_json(command, "show 1")["model"]["ends"][0]
    path = solved(exported(command, 1)["rates"], end, table.hour.values[20:])
    assert run["test_r2"] == pytest.approx(r2_score(table[STATES][21:], path[1:]), abs=1e-5)
    assert end == pytest.approx(exact(STARTS[0], table.hour[20]), abs=0.1)
    assert "test rows of 'gut' hardly vary" in command("report").stdout


def test_a_simulation_that_explodes_is_a_failed_score(command):
    """x' = x² has a pole at the time 1/x(0)."""
    t = np.linspace(0, 1, 25)
    save(pd.DataFrame({"t": t, "x": 1 / (1.25 - t)}))
    save(pd.DataFrame({"t": t, "x": 3 + t}), "new.csv")
    dataset = 'path = "t.csv"\ntask = "dynamics"\ntarget = "x"\ntest = "new.csv"'
    printed = command(f"submit {write_grid(dataset, QUICK.replace('= 1', '= 2'), '')}").stdout
    assert "R² is −∞" in printed and "failed in 1 of 1 split" in printed
    assert (
        "non-finite" in command("runs").stdout and "simulation failed" in command("show 1").stdout
    )
    predicted = command("predict 1 new.csv")
    x = pd.read_csv(io.StringIO(predicted.stdout)).x
    assert x[:7].tolist() == pytest.approx(1 / (1 / 3 - t[:7]), rel=1e-3) and x[9:].isna().all()
    assert "the simulation failed" in predicted.stderr


def test_a_missing_state_is_named_as_a_cause_of_poor_scores(command):
    save(courses([(10, 1), (9, 1), (11, 1)]).drop(columns="gut"))
    grid = write_grid('path = "t.csv"\ntask = "dynamics"\ntarget = "blood"', QUICK, "")
    printed = " ".join(command(f"submit {grid}").stdout.split())
    assert "predicts 'blood' poorly" in printed and "sum constant" not in printed


def test_a_plateau_is_a_weak_test_and_no_sign_of_wrong_equations(command):
    t, noise = np.linspace(0, 12, 60), np.random.default_rng(0).normal(0, 0.1, (2, 60))
    gut, blood = 10 * np.exp(-t) + noise[0], 10 - 10 * np.exp(-t) + noise[1]
    (run,) = submit(command, pd.DataFrame({"hour": t, "gut": gut, "blood": blood}))
    printed = " ".join(command("report").stdout.split())
    assert run["test_r2"] < 0.1 and "weak test" in printed and "poorly" not in printed


def test_a_high_score_that_is_owed_to_the_starts_is_flagged(command):
    table = courses(noise=0)
    noise = np.random.default_rng(0).normal(0, 0.1, (len(table), 2))
    table[STATES] = table.groupby("run")[STATES].transform("first") + noise
    submit(command, table)
    printed = " ".join(command("report").stdout.split())
    assert "R² is 0.99" in printed and "no better than keeping" in printed


def test_a_trajectory_that_lacks_a_state_only_trains(command):
    table = courses()
    table.loc[table.run == 2, "gut"] = np.nan
    runs = submit(command, table)
    assert [run["n_train"] for run in runs] == [60] * 3
    assert min(run["test_r2"] for run in runs) > 0.95
    assert "never scored as a test" in " ".join(command("report --full").stdout.split())


def test_a_test_file_of_other_trajectories(command):
    save(courses())
    new = save(courses([(20, 2), (1, 9)], seed=3).sample(frac=1, random_state=0), "new.csv")
    command(f"fit t.csv {FLAGS} {QUICKLY} --test new.csv")
    (run,), later = as_json(command, "runs"), (new.hour > 0).to_numpy()
    predicted = as_table(command, "predict 1 new.csv")
    assert (run["n_train"], run["n_test"], run["n_test_groups"]) == (80, 40, 2)
    assert run["test_r2"] == pytest.approx(r2_score(new[STATES][later], predicted[STATES][later]))
    assert (
        "also in the training file" in command(f"fit t.csv {FLAGS} {QUICKLY} --test t.csv").stderr
    )


def test_predict_keeps_the_rows_and_needs_only_the_starts(command):
    save(courses(noise=0))
    command(f"fit t.csv {FLAGS} {QUICKLY}")
    truth = courses([(9, 2), (5, 5)], 7, noise=0).sample(frac=1, random_state=0)
    truth = truth.assign(run=truth.run.map({1: "007", 2: "b"}), hour=truth.hour + 100)
    new = truth.assign(**truth[STATES].where(truth.hour == 100))
    save(new, "new.csv")
    found = as_table(command, "predict 1 new.csv")
    assert list(found) == list(truth) and found.run.tolist() == truth.run.tolist()
    assert found[["hour", *STATES]].to_numpy() == pytest.approx(truth.iloc[:, 1:], abs=1e-5)
    assert load_model(1).predict(new)[STATES].to_numpy() == pytest.approx(found[STATES])
    for table, words in [
        (new.drop(columns="gut"), "lacks the column 'gut'"),
        (new.assign(gut=np.nan), "'gut' is empty in the whole trajectory"),
        (new.rename(columns={"run": "dose"}), "Add a column 'run'"),
        (new.assign(hour="2024-01-31"), "had numbers in training"),
        (new.assign(hour=new.hour.where(new.hour < 105)), "'hour' is empty in rows"),
    ]:
        save(table, "new.csv")
        assert words in command("predict 1 new.csv", code=2).stderr
    save(new.assign(gut=1000 * new.gut), "new.csv")
    assert "outside the training range" in command("predict 1 new.csv").stderr


@pytest.mark.parametrize(
    "top",
    ["A title\n{}", "A title,,\n\n{}", "sep=,\n{}", "{}h,mg,mg\n", "A title\n{}h,mg,mg\n"],
)
def test_a_file_of_times_and_one_start_may_have_a_title_and_units(command, top):
    save(courses(noise=0))
    command(f"fit t.csv {FLAGS} {QUICKLY}")
    Path("new.csv").write_text(top.format("hour,gut,blood\n") + "0,9,2\n1,,\n2,,\n3,,\n4,,\n5,,\n")
    found = as_table(command, "predict 1 new.csv")[STATES].to_numpy().T
    assert found == pytest.approx(np.array(exact((9, 2), np.arange(6))), 1e-4)


def test_a_line_that_names_the_separator_settles_short_rows(command):
    save(courses(noise=0))
    command(f"fit t.csv {FLAGS} {QUICKLY}")
    Path("new.csv").write_text("sep=;\nhour;gut;blood\n0;9,5;2\n1\n2\n3\n4\n5\n")
    found = as_table(command, "predict 1 new.csv")
    assert found.gut.tolist() == pytest.approx(exact((9.5, 2), np.arange(6))[0], 1e-4)


@pytest.mark.slow
def test_a_constant_inside_a_term_has_its_error(command):
    t, rng = np.linspace(0, 12, 25), np.random.default_rng(0)
    paths = [solved(lambda _, s: -2.6 * s / (3.7 + s), [start], t)[:, 0] for start in (5, 12, 20)]
    amounts = np.ravel(paths) + rng.normal(0, 0.03, 75)
    save(pd.DataFrame({"run": np.repeat([1, 2, 3], 25), "t": np.tile(t, 3), "S": amounts}))
    printed = command("fit t.csv --task dynamics --target S").stdout
    ((inner,),) = (term["inner"] for term in as_json(command, "show 1")["terms"])
    assert abs(inner["value"] - 3.7) < 4 * inner["standard_error"] < 0.3
    shown = re.search(r"in the term +(\S+) +(\S+)", printed).groups()
    assert [*map(float, shown)] == pytest.approx([*inner.values()], rel=0.05)


def test_commands_and_formats_that_do_not_apply_say_so(command):
    save(courses())
    command(f"fit t.csv {FLAGS} {QUICKLY}")
    for format in "sql", "excel", "html":
        assert "Use --format python or r" in command(f"show 1 --format {format}", code=2).stderr
    assert "--test FILE" in command("evaluate 1 t.csv", code=2).stderr
    assert "differential equations" in command("resume 1", code=2).stderr
    assert "does not apply" in command("report --metric r2", code=2).stderr
    assert "one model only" in command("predict 1 t.csv --size 5", code=2).stderr


ODD = {"gut": "lambda", "blood": "<b>a & b_$", "hour": "time", "pump": "t", "strain": 'ex"p\\'}


@pytest.fixture
def driven(command):
    """A pump that goes on and off, and a strain that clears faster, under awkward names."""
    t, parts = np.arange(0, 10.1, 0.25), []
    for run, start in enumerate(STARTS):
        pump, is_fast = 3.0 * ((t + run) % 4 < 2), run % 2

        def rates(now, y, pump=pump, is_fast=is_fast):
            given = pump[t.searchsorted(now, "right") - 1]
            return [given - 0.9 * y[0], 0.9 * y[0] - 0.25 * y[1] - 0.5 * is_fast]

        gut, blood = solved(rates, start, t).T
        columns = {"run": run, "hour": t, "gut": gut, "blood": blood, "pump": pump}
        parts.append(pd.DataFrame(columns).assign(strain=["slow", "zippy"][is_fast]))
    table = save(pd.concat(parts).rename(columns=ODD))
    states = json.dumps([ODD["gut"], ODD["blood"]])
    dataset = f'path = "t.csv"\ntask = "dynamics"\ntime = "time"\ntarget = {states}'
    command(f"submit {write_grid(dataset, QUICK, '')}")
    command("fit g.toml")
    own = save(table[table.run == 1], "new.csv")
    predicted = as_table(command, "predict 5 new.csv").iloc[:, 2:].to_numpy()
    assert predicted == pytest.approx(own.iloc[:, 2:4], abs=1e-4)
    return own, predicted


def test_the_python_export_gives_what_predict_does(command, driven):
    own, predicted = driven
    module, t, pump = exported(command, 5), own.time.to_numpy(), own.t.to_numpy()
    assert module["STATES"] == [ODD["gut"], ODD["blood"]]
    assert module["INPUTS"] == ["t", f"{ODD['strain']}_zippy"]
    inputs = lambda now: pump[t.searchsorted(now, "right") - 1], 1
    assert solved(module["rates"], predicted[0], t, *inputs) == pytest.approx(predicted, abs=1e-6)
    save(own.assign(**{ODD["strain"]: "other"}), "new.csv")
    assert "unknown category 'other'" in command("predict 5 new.csv", code=2).stderr


R_SCRIPT = """source("model.R"); rows <- read.csv("new.csv", check.names = FALSE)
parms <- setNames(list(approxfun(rows$time, rows$t, "constant", rule = 2), 1), gpq_inputs)
start <- unlist(rows[1, rev(gpq_states)])
path <- deSolve::ode(start, rows$time, gpq_rates, parms, rtol = 1e-10, atol = 1e-12, hmax = 0.05)
write.csv(path[, gpq_states], "out.csv", row.names = FALSE)"""


@pytest.mark.slow
def test_the_r_export_gives_what_predict_does(command, driven):
    r = find_binary("Rscript")
    if subprocess.run([r, "-e", "library(deSolve)"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("deSolve is not installed")
    command("show 5 -o model.R")
    Path("run.R").write_text(R_SCRIPT)
    subprocess.run([r, "run.R"], check=True)
    assert pd.read_csv("out.csv").to_numpy() == pytest.approx(driven[1], abs=1e-6)


@pytest.mark.slow
def test_documents_have_the_equations_and_the_figures(command, driven):
    for arguments in "report g", "report --run 5":
        page = command(f"{arguments} --format html").stdout
        assert page.count("<img") == 3 and "phase portrait" in page and "standard error" in page
        assert "&lt;b&gt;a &amp; b_$" in page and "<b>a" not in page and "(no change)" in page
    assert "given the measured 't'" in " ".join(command("report g").stdout.split())
    assert command("show 5 --format latex").stdout.count(r"\frac{") == 2
    assert len(as_table(command, "report g --format csv")) == 4
    for name, arguments in ("all", "report g"), ("one", "report --run 5"):
        command(f"{arguments} -o {name}.tex")
        latex = [find_binary("pdflatex"), "-fmt=pdflatex", "-halt-on-error", f"{name}.tex"]
        subprocess.run(latex, check=True, capture_output=True, stdin=subprocess.DEVNULL)


def test_a_conserved_sum_and_the_constants_are_shown(command):
    table = courses(noise=0)
    total = table.groupby("run")[STATES].transform("first").sum(axis=1)
    noise = np.random.default_rng(0).normal(0, 0.02, (2, len(table)))
    save(table.assign(gut=table.gut + noise[0], blood=total - table.gut + noise[1]))
    printed = command(f"fit t.csv {FLAGS} --set max_evaluations=300").stdout
    assert re.search(r"constant:\n +gut \+ blood\n", printed) and "scores flatter" in printed
    shown = as_json(command, "show 1")
    assert shown["conserved"] == ["gut + blood"] and list(shown["equations"]) == STATES
    for term, truth in zip(shown["terms"], (-0.9, 0.9), strict=True):
        assert abs(term["coefficient"] - truth) < 4 * term["standard_error"] < 0.02


def test_an_export_carries_the_runs_and_without_data_no_row(command):
    table = courses(noise=0)
    table[STATES] *= 1.234567
    submit(command, table)
    command("fit g.toml")
    report, predicted = as_json(command, "report g"), command("predict 5 t.csv").stdout
    for flag in "with-data", "no-data":
        command(f"export g --{flag} -o {flag}.db")
        command(f"import {flag}.db --db {(db := f'of-{flag}.db')}")
        assert as_json(command, f"report g --db {db}") == report
        assert command(f"predict 5 t.csv --db {db}").stdout == predicted
        page = command(f"report --run 5 --format html --db {db}").stdout
        assert ("<img" in page) == (flag == "with-data")
        with closing(sqlite3.connect(f"{flag}.db")) as database:
            text = str(database.execute("SELECT * FROM results, sources").fetchall())
        numbers = np.array(re.findall(r"\d+\.\d{4,}", text), float)
        is_row = np.isclose(numbers[:, None], table[STATES].to_numpy().ravel(), 1e-6, 0)
        assert is_row.any() == (flag == "with-data")


@pytest.mark.parametrize(
    "damage", ["'$.held', json('[true]')", "'$.terms[0][0]', 7", "'$.rates[0].columns[0]', 'x'"]
)
def test_a_damaged_system_is_not_imported(command, damage):
    submit(command, courses(STARTS[:1]))
    command("export g --with-data -o g.db")
    with closing(sqlite3.connect("g.db")) as database, database:
        database.create_function("sealed", 3, model_checksum)
        database.execute(f"UPDATE results SET model = json_set(model, {damage})")
        database.execute("UPDATE results SET checksum = sealed(formula, model, front) FROM runs")
    assert "was not imported" in command("import g.db --db other.db", code=2).stderr
