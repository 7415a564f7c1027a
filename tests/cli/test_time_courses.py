"""What gpq takes the columns of a time course to mean, and how it plans their validation."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from courses import DATASET, FLAGS, QUICK, QUICKLY, STARTS, courses, exact, save
from grids import write_grid

pytestmark = pytest.mark.usefixtures("without_forks")


@pytest.fixture
def planned(dry_run):
    def run(table, keys="", top="", method=QUICK, refused=False):
        save(table)
        return " ".join(dry_run(DATASET + keys, method, top, refused=refused).split())

    return run


def test_a_column_named_as_a_label_marks_the_trajectories(planned):
    said = planned(courses())
    assert "'run' marks 4 trajectories" in said and "4 runs" in said and "an input" not in said


@pytest.mark.parametrize("layout", ["stacked", "shuffled", "uneven", "uneven and shuffled"])
def test_experiments_are_not_averaged_for_want_of_a_group(planned, layout):
    table = courses().assign(dose=lambda t: 2.5 * t.run)
    if "uneven" in layout:
        table["hour"] *= 1 + table.run / 97
    table = table.drop(columns="run")
    table = table.sample(frac=1, random_state=0) if "shuffled" in layout else table
    assert "'dose' marks several courses" in planned(table, refused=True)
    assert "dose: an input" in planned(table, 'group = "dose"\nkeep = ["dose"]')
    assert "'dose' (a label of replicates)" in planned(table, "group = false")


def test_courses_within_a_group_are_not_averaged(planned):
    table = courses().assign(dose=lambda t: t.run % 2 + 0.5, run=lambda t: (t.run + 1) // 2)
    assert "within a value of 'run', 'dose' marks" in planned(table, refused=True)
    assert "count as replicates" in planned(table, 'drop = ["dose"]')


def test_a_row_without_a_label_does_not_join_two_trajectories(planned):
    table = courses(STARTS * 10, 8).assign(dose=lambda t: (t.run + 1) // 2 + 0.5)
    table["run"] = table.run.where(table.index != 3)
    assert "'run' is empty in row 5" in planned(table, 'group = "run"', refused=True)


def test_a_label_of_replicates_is_neither_a_group_nor_an_input(planned):
    said = planned(courses([STARTS[0]] * 3).rename(columns={"run": "replicate"}))
    assert "one trajectory" in said and "40 rows at repeated times count as replicates" in said
    assert "'replicate' (a label of replicates)" in said


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (lambda t: np.arange(len(t)) + 1, "a row number"),
        (lambda t: np.random.default_rng(0).permutation(len(t)), "a row number"),
        (lambda t: t.groupby("run").cumcount(), "it counts the times"),
        (lambda t: (60 * t.hour).round(), "a copy of the clock"),
        (lambda t: 45_000 + 7 * t.run + t.hour / 24, "a copy of the clock"),
        (lambda t: t.run.map(dict(enumerate("-abcd"))), "it only names the trajectories"),
        (lambda t: 37, "constant"),
        (lambda t: (32 + 1.8 * t.gut).round(2), "a copy of the state 'gut'"),
        (lambda t: np.log10(t.blood).round(4), "a copy of the state 'blood'"),
        (lambda t: t.gut + t.blood, "a sum of the states"),
    ],
)
def test_what_is_no_input(planned, column, reason):
    table = courses().assign(w=column)
    assert f"left out 'w' ({reason})" in planned(table)
    assert "w: an input" in planned(table, 'keep = ["w"]')


def test_inputs_conditions_and_error_bars(planned):
    table = courses().assign(
        light=lambda t: 1 * (t.hour % 2 < 1),
        heat=lambda t: t.run * t.hour,
        strain=lambda t: np.where(t.run > 2, "wild", "mutant"),
        gut_sd=lambda t: 0.1 + t.gut.abs() / 20,
    )
    said = planned(table)
    assert "may depend on 'light', 'heat', 'strain', taken" in said
    assert "the error bar of 'gut'" in said
    assert "may depend on 'heat', taken" in planned(table, 'predictors = ["heat"]')
    assert "light: an input" in planned(table[table.run == 1])


@pytest.mark.parametrize(
    ("top", "n_runs"),
    [
        ("", 4),
        ('validation = "leave-group-out"', 4),
        ('validation = "k-fold"\nrepeats = 5', 4),
        ('validation = "k-fold"\nfolds = 2\nrepeats = 30', 6),  # three ways to halve four
        ("repeats = 30", 6),  # the pairs among four
        ("repeats = 2", 2),
    ],
)
def test_no_split_is_made_twice(planned, top, n_runs):
    assert f"g: {n_runs} runs" in planned(courses(), top=top)


def test_one_trajectory_has_one_split(planned):
    said = planned(courses(STARTS[:1]), top="repeats = 30")
    assert "g: 1 run;" in said and "`repeats` has no effect" in said


def test_the_number_of_times_that_is_asked_for_suffices(planned, command):
    for starts, needed in (STARTS[:1], 9), (STARTS[:2], 6):
        few = courses(starts, needed - 1)
        said = planned(pd.concat([few, few]), refused=True)
        assert f"at {needed - 1} distinct times" in said and f"at least {needed} are needed" in said
        save(courses(starts, needed))
        command("submit g.toml")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('weights = "gut"', '`weights` does not go with task = "dynamics"'),
        ('missing = "impute"', "an unmeasured value"),
        ('predictors = ["hour"]', "under `time` and `predictors`"),
        ('group = "gut"', "under `target` and `group`"),
    ],
)
def test_keys_that_are_refused(planned, keys, words):
    assert words in planned(courses(), keys, refused=True)


def test_what_else_is_refused(planned, command):
    table = courses()
    assert "bootstrap cannot" in planned(table, top='validation = "bootstrap"', refused=True)
    assert "symbolic, polynomial" in planned(table, method='algorithm = "lr"', refused=True)
    tuned = 'algorithm = "polynomial"\ntune = { degree = [1, 2] }'
    assert "Use `sweep`" in planned(table, method=tuned, refused=True)
    for clock, words in [
        ("05:30", "with all three parts"),  # of hours or of minutes?
        ("01/02/2024", "day or the month first"),
        (["1:00:00"] * 79 + ["end"], "row 81: 'end' is not h:mm:ss"),
        ([f"{(20 + k // 2) % 24}:{k % 2 * 3}0:00" for k in range(20)] * 4, "midnight in row 10"),
    ]:
        assert words in planned(table.assign(hour=clock), refused=True)
    long = pd.DataFrame({"hour": (t := np.arange(100_001) / 7), "gut": np.sin(t), "blood": t % 3})
    assert "t.csv has 100,001 distinct times" in planned(long, refused=True)
    assert "'gut' never changes" in planned(table.assign(gut=2), refused=True)
    assert "no trajectory with 'gut'" in planned(table.assign(gut=np.nan), refused=True)
    gappy = table.assign(heat=lambda t: np.sin(t.hour).where(t.run != 2))
    assert "whole trajectory that starts in row 22" in planned(gappy, refused=True)
    wide = table.assign(**{f"u{k}": np.sin(k * table.hour) for k in range(1, 12)})
    assert "11 inputs" in planned(wide, refused=True)
    assert 'task = "dynamics"' in command("fit t.csv --target gut --time hour", code=2).stderr
    save(table.rename(columns={"hour": "h"}))
    assert "set `time`" in command("fit t.csv --task dynamics --target gut", code=2).stderr


def test_the_order_of_rows_changes_nothing(command):
    table = courses()
    table.loc[[0, 5, 27], "gut"] = np.nan
    found = []
    for rows in table, table.sample(frac=1, random_state=1):
        save(rows)
        command(f"submit {write_grid(DATASET, QUICK, '')}")
        found.append([run["test_r2"] for run in json.loads(command("runs --format json").stdout)])
    assert found[0] == pytest.approx(found[1], rel=1e-9) and min(found[0]) > 0.95


START = pd.Timestamp("2024-03-30 22:00", tz="Europe/Berlin")  # four hours before summer time


@pytest.mark.parametrize(
    ("spelt", "unit", "per_hour"),
    [
        (lambda h: (START + h).dt.strftime("%Y-%m-%dT%H:%M:%S%z"), "hour", 1),
        (lambda h: (START + h / 3600).dt.strftime("%d.%m.%Y %H:%M:%S.%f"), "second", 1),
        (lambda h: (START.tz_localize(None) + 96 * h).dt.strftime("%Y%m%d"), "day", 4),
        (lambda h: (h / 2).astype(str).str.removeprefix("0 days "), "minute", 30),
        (lambda h: (10 * h).astype(str), "hour", 10),
    ],
    ids=["zones", "parts of seconds", "dates", "h:mm:ss", "days and h:mm:ss"],
)
def test_dates_and_durations_as_the_clock(command, spelt, unit, per_hour):
    def table(starts):
        t = np.arange(25) / 4
        X = np.vstack([np.transpose(exact(start, t)) for start in starts])
        hours = pd.to_timedelta(pd.Series(np.tile(t, len(starts))), "h")
        stamps = {"run": np.repeat(range(len(starts)), len(t)), "timestamp": spelt(hours)}
        return pd.DataFrame({**stamps, "gut": X[:, 0], "blood": X[:, 1]})

    save(table(STARTS[:2]))
    new = save(table(STARTS[2:]).sample(frac=1, random_state=0), "new.csv")
    fit = command(f"fit t.csv --task dynamics --target gut --target blood {QUICKLY} --test new.csv")
    assert f"counts in {unit}s" in fit.stderr and f"Rate of gut, per {unit}:" in fit.stdout
    shown = json.loads(command("show 1 --format json").stdout)
    assert shown["terms"][0]["coefficient"] == pytest.approx(-0.9 / per_hour, rel=1e-4)
    assert json.loads(command("runs --format json").stdout)[0]["test_r2"] > 0.9999
    command("predict 1 new.csv -o out.csv")
    found = pd.read_csv("out.csv", dtype={"timestamp": str})
    assert list(found) == list(new) and found.timestamp.tolist() == new.timestamp.tolist()
    assert found.blood.tolist() == pytest.approx(new.blood.tolist(), abs=1e-3)
    save(new.assign(timestamp=per_hour * (new.index % 25) / 4), "new.csv")
    assert f"taken for {unit}s" in command("predict 1 new.csv -o again.csv").stderr
    assert pd.read_csv("again.csv").blood.tolist() == pytest.approx(found.blood.tolist())


def test_replicates_on_different_days_are_trajectories(planned):
    table = courses().rename(columns={"run": "rep"})
    table["hour"] = START + pd.to_timedelta(table.hour + 48 * table.rep, "h")
    assert "'rep' marks 4 trajectories" in planned(table)


def test_init_writes_a_grid_that_plans_the_same_rows(command):
    save(courses().assign(row=np.arange(80)))
    command(f"init t.csv {FLAGS}")
    grid = tomllib.loads(Path("grid.toml").read_text())
    assert [method["algorithm"] for method in grid["methods"]] == ["symbolic", "polynomial"]
    settled = {"target": ["gut", "blood"], "time": "hour", "group": "run", "drop": ["row"]}
    assert grid["datasets"][0].items() >= settled.items()
    assert "8 runs" in command("submit grid.toml --dry-run").stdout


def test_a_grid_may_mix_time_courses_with_other_tables(command):
    save(courses())
    curve = 'name = "curve"\npath = "t.csv"\ntarget = "gut"\npredictors = ["hour"]'
    grid = write_grid(f"{DATASET}[[datasets]]\n{curve}", f'{QUICK}\n[[methods]]\nalgorithm = "lr"')
    command(f"submit {grid}")
    estimates = json.loads(command("report --format json").stdout)["estimates"]
    assert {(e["dataset"], e["method"]) for e in estimates} == {
        ("t", "polynomial"),
        ("curve", "lr"),
    }


def test_one_state_with_the_other_as_its_input(command):
    save(courses(noise=0, n_times=60))
    command(f"fit t.csv --task dynamics --target blood --time hour {QUICKLY}")
    terms = json.loads(command("show 1 --format json").stdout)["terms"]
    found = {term["term"]: term["coefficient"] for term in terms}
    assert [found["gut"], found["blood"]] == pytest.approx([0.9, -0.25], rel=0.02)
