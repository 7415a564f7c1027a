"""What gpq takes a table to mean. It is the same through `init`, a grid, `fit` and Python."""

import json
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from gpq.service import load_runs, submit
from gpq.service.grid._plan import plan_grid

RNG = np.random.default_rng(0)
N = 240
A, B, NOISE = RNG.uniform(1, 5, (3, N)).round(3)
Y = A + B + NOISE
EVENT = 1 * (RNG.random(N) < A / 6)
TIME = (1000 * RNG.exponential(np.exp(-A / 2))).round() + 1
PATIENT = np.arange(N) // 6
HEIGHT = RNG.normal(170, 9, N).round(1)[PATIENT]
WORDS = np.array(["".join(RNG.choice([*"bcdfgaeiou"], 7)) for _ in range(N)])
NAMES = np.char.add(np.char.title(WORDS), np.char.add(" ", np.char.title(WORDS[::-1])))
PLAIN = {"regression": "lr", "classification": "logistic", "survival": "cox"}


def write(**columns):
    pd.DataFrame({"a": A, "b": B, **columns}).to_csv("t.csv", index=False)


def grid(keys, algorithm="symbolic", top=""):
    text = f'{top}\n[[datasets]]\npath = "t.csv"\n{keys}\n[[methods]]\nalgorithm = "{algorithm}"\n'
    Path("g.toml").write_text(text)


def meaning(command, columns, target="y", keys=""):
    """The dry run's line on each column, by name."""
    write(**({"y": Y} if target == "y" else {}) | columns)
    grid(f'target = "{target}"\n{keys}')
    return dict(re.findall(r"^  (.+?): (.*)", command("submit g.toml --dry-run").stdout, re.M))


def where(yes, no):
    return np.where(EVENT, yes, no)


@pytest.mark.parametrize(
    ("task", "columns", "target"),
    [
        ("regression", {"who": WORDS[PATIENT], "c": np.where(B > 4.8, -999, NOISE), "y": Y}, "Y"),
        ("classification", {"cause": where(WORDS[0], ""), "y": where("died", "survived")}, "y"),
        ("survival", {"AVAL": TIME, "CNSR": where(0, 1 + (B > 3)), "pfs_days": TIME / 2}, "AVAL"),
    ],
)
def test_every_entrance_fits_the_same_model(command, task, columns, target):
    write(**columns)
    told = command(f"fit t.csv --target {target} --algorithm {PLAIN[task]}").stderr
    formula = json.loads(command("show 1 --format json").stdout)["formula"]
    assert not re.search("who|cause|CNSR|pfs", formula)

    assert command(f"init t.csv --target {target}").stderr == told.partition("fit-t")[0]
    plain = {"regression": "Linear", "classification": "Logistic", "survival": "Cox"}[task]
    grid(f'target = "{target}"', PLAIN[task], 'validation = "bootstrap"\nrepeats = 1')
    for arguments in f"grid.toml --method {plain}", "g.toml":
        assert command(f"fit {arguments}").stdout.startswith("Run 1")
    with warnings.catch_warnings(action="ignore"):
        assert load_runs(submit("g.toml", workers=1)).formula[0] == formula


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"USUBJID": [f"01-701-{1000 + n}" for n in PATIENT]}, "USUBJID"),
        ({"visit_id": np.arange(N) % 6, "centre_id": PATIENT // 4, "pat": PATIENT}, "pat"),
        ({"row_id": np.arange(N), "empty_id": np.nan, "MRN": 7919 * PATIENT}, "MRN"),
        ({"who": WORDS[PATIENT], "height": HEIGHT}, "who"),
        ({"k": 1001 + PATIENT + 990 * (PATIENT // 10), "height": HEIGHT}, "k"),
        ({"k": 1 + PATIENT, "y": HEIGHT + NOISE}, "k"),
        ({"tag": [f"R{n:03}" for n in PATIENT]}, "tag"),
        ({"RID": 7 + 13 * PATIENT}, "RID"),
        ({"ring_no": 7 + 13 * PATIENT, "height": HEIGHT}, "ring_no"),
        ({"seen": NAMES[PATIENT]}, "seen"),
        ({"id": np.where(np.arange(N) % 5, PATIENT, np.nan), "height": 150 + PATIENT / 2}, "id"),
        ({"id": np.where(np.arange(N) % 6, np.nan, PATIENT)}, "id"),
    ],
)
def test_the_subject_is_found(command, columns, name):
    assert meaning(command, columns)[name] == "40 groups"
    assert meaning(command, columns, keys="group = false").get(name) != "40 groups"


def test_a_row_without_an_id_stays_with_every_subject_that_it_fits(command):
    columns = {"id": np.where(np.arange(N) % 5, PATIENT, np.nan), "height": 150.5 + PATIENT // 2}
    assert meaning(command, columns)["id"] == "20 groups"


def test_a_subject_stays_on_one_side_and_out_of_the_report(command):
    write(name=NAMES[PATIENT], height=HEIGHT, y=RNG.normal(size=N)[PATIENT] + NOISE / 50)
    grid('target = "y"\ndrop = ["name"]', "rf", "repeats = 2")
    Path("g.toml").write_text(Path("g.toml").read_text() + "n_estimators = 5")
    assert NAMES[0] not in command("submit g.toml --workers 1").output
    assert load_runs().test_r2.max() < 0.4


@pytest.mark.parametrize(
    "columns",
    [
        {"wavelength": 400 + np.arange(N)},
        {"x": 1 + PATIENT, "square": PATIENT**2, "y": np.sqrt(PATIENT) + NOISE / 9 + A},
        {"k": 20 + HEIGHT.astype(int) % 40, "height": HEIGHT},
        {"child": RNG.poisson(1.2, N), "patient": EVENT},
        {"county": WORDS[PATIENT // 3]},
        {"smoking_status": EVENT, "sigma": 100 * NOISE[::-1], "score": EVENT - (A > 3)},
        {"protime": 10 + NOISE[::-1], "prior_relapse": EVENT, "heart_failure": EVENT[::-1]},
        {"diabetes": EVENT, "diabetes_years": (10 * EVENT * NOISE).round()},
        {"subject": np.resize(["Maths", "History", "Art"], N)},
        {"sigma": NOISE, "y": 9 * A * B / NOISE},
        {"dose": np.where(EVENT, "high", "low"), "y": 40 * EVENT + Y},
    ],
)
def test_a_clean_table_gets_no_note(command, columns):
    write(**{"y": Y} | columns)
    assert command("init t.csv --target y").stderr == ""


@pytest.mark.parametrize(
    ("name", "cells", "event"),
    [
        ("status", EVENT, "1"),
        ("died", where("TRUE", "FALSE"), "true"),
        ("is_censored", 1 - EVENT, "0"),
        ("event_free", where("no", "yes"), "no"),
        ("alive", 1 - EVENT, "0"),
        ("CNSR", where(0, 1 + (B > 3)), "0"),
        ("status", where("metastasis", "recurrence-free"), "metastasis"),
        ("status", where("Recurrence", "No recurrence"), "Recurrence"),
        ("OS_STATUS", where("1:DECEASED", "0:LIVING"), "1:DECEASED"),
        ("result", where("dead", np.where(B > 4, "lost", "alive")), "dead"),
    ],
)
def test_the_event_is_known_by_convention(command, name, cells, event):
    found = meaning(command, {"months": TIME, name: cells}, "months")
    assert found[name] == f"the event, marked by {event!r}"


@pytest.mark.parametrize(
    ("columns", "target", "fix"),
    [
        ({"time": TIME, "status": 1 + EVENT}, "time", "Set `positive`"),
        ({"time": TIME, "cens": EVENT}, "time", "Set `positive`"),
        ({"time": TIME, "status": where("A", "B")}, "time", "Set `positive`"),
        (
            {"time": TIME, "status": where("dead", ["alive", "transplant"] * 120)},
            "time",
            "`positive`",
        ),
        ({"time": TIME, "death": EVENT, "relapse": EVENT[::-1]}, "time", "Set `event`"),
        ({"follow_up": TIME, "working": EVENT}, "follow_up", "set `event`"),
        (
            {"AVAL": TIME, "CNSR": EVENT, "PARAMCD": ["OS", "PFS"] * 120},
            "AVAL",
            "several endpoints",
        ),
        ({"q": np.resize([1, 2, 3, 4, 5, 98, 99], N), "y": Y}, "y", '["99", "98", "NA"]'),
        ({"y": TIME, "censored": EVENT}, "y", "set `event`"),
        ({"time": where(TIME, np.nan), "status": EVENT}, "time", "Set `other_time`"),
        ({"c": np.where(A > 4.5, -200, NOISE), "y": Y}, "y", "set `na_values`"),
        ({"id": np.where(B > 4, np.nan, PATIENT), "y": Y}, "y", "Fill the cells"),
    ],
)
def test_what_is_ambiguous_is_refused(command, columns, target, fix):
    write(**columns)
    for entrance in "init", "fit":
        assert fix in command(f"{entrance} t.csv --target {target}", code=2).stderr


def test_an_inferred_task_skips_no_method(command):
    write(y=EVENT)
    assert "Set `task`" in command("fit t.csv --target y --algorithm lr", code=2).stderr
    command("fit t.csv --target y --algorithm lr --task regression")


@pytest.mark.parametrize(
    "labels",
    [
        ("died", "survived"),
        ("Case", "control"),
        ("relapse", "relapse-free"),
        ("diabetic", "non-diabetic"),
        ("Asthma", "Non-asthma"),
        ("Yes", "no"),
        ("pear", "apple"),
    ],
)
def test_the_positive_class(command, labels):
    assert meaning(command, {"y": where(*labels)})["y"].endswith(repr(labels[0]))


@pytest.mark.slow
def test_survivors_take_their_time_from_another_column(command, few_resamples):
    status = where("Dead", "Alive")
    write(vital_status=status, days_to_death=TIME)
    flags = "--target days_to_death --algorithm cox --horizon 300"
    command(f"fit t.csv {flags}")
    times = {"days_to_death": where(TIME, np.nan), "days_to_last_follow_up": where(np.nan, TIME)}
    write(vital_status=status, **times)
    assert command(f"fit t.csv {flags} --name split").stdout.startswith("Run 1")
    command(f"fit t.csv {flags} --seed 1")
    assert json.loads(command("evaluate 2 t.csv --format json").stdout)["n"] == N
    assert "the risk of vital_status = 'Dead' by time 300" in command("predict 2 t.csv").stderr
    write(vital_status=status, days_to_death=times["days_to_death"])
    assert "lacks the column 'days_to_last_follow_up'" in command("evaluate 2 t.csv", code=2).stderr


def test_a_code_for_missing_in_new_rows_is_not_scored(command, few_resamples):
    write(y=Y)
    command("fit t.csv --target y --algorithm lr")
    write(y=np.where(B > 4.5, -999, Y))
    assert json.loads(command("evaluate 1 t.csv --format json").stdout)["n"] == sum(B <= 4.5)


@pytest.mark.parametrize(
    ("columns", "target", "leaks"),
    [
        ({"os": TIME, "death": EVENT, "rtime": TIME / 2, "recur": B > 2}, "os", ["rtime", "recur"]),
        (
            {"os": TIME, "death": EVENT, "t2": (TIME / (1 + (B > 3))).round(1), "mi": B > 3},
            "os",
            ["t2", "mi"],
        ),
        ({"AVAL": TIME, "CNSR": where(0, 1 + (B > 3)), "why": where("pd", "eos")}, "AVAL", ["why"]),
        ({"to": where("Expired", WORDS[PATIENT % 3]), "y": EVENT}, "y", ["to"]),
        ({"mort_30d": EVENT * (B > 4), "died": EVENT}, "died", ["mort_30d"]),
        ({"remarks": ["call Mrs Hill", *["none"] * (N - 1)], "y": Y}, "y", ["remarks"]),
        ({"futime": TIME, "died": EVENT}, "died", ["futime"]),
        ({"OS_MONTHS": TIME, "OS_STATUS": EVENT, "y": Y}, "y", ["OS_MONTHS", "OS_STATUS"]),
        ({"qol": where(np.nan, NOISE), "y": EVENT}, "y", ["qol"]),
        ({"why": where(WORDS[PATIENT % 3], "none"), "y": EVENT}, "y", ["why"]),
        ({"high": 1 * (Y > 10), "y": Y}, "y", ["high"]),
        ({"low": 1 * (Y < 8), "bwt": Y}, "low", ["bwt"]),
        ({"aErr": NOISE, "y": Y}, "y", ["aErr"]),
        ({"c": np.where(A > 4, NOISE, np.nan), "y": Y}, "y", ["c"]),
        ({"lfd": np.arange(N), "y": np.sort(EVENT)}, "y", ["lfd"]),
    ],
)
def test_leaks_stay_out_unless_they_are_listed(command, columns, target, leaks):
    found = meaning(command, columns, target)
    assert [name for name in found if found[name] == "dropped"] == leaks
    assert "dropped" not in meaning(command, columns, target, f"keep = {leaks}").values()


def test_the_report_says_what_was_left_out_and_why(command):
    write(cause=where("heart", ""), y=EVENT)
    grid('target = "y"', "logistic", "repeats = 2")
    text = " ".join(command("submit g.toml --workers 1 --full").stdout.split())
    assert "cause (filled in according to 'y')" in text


def test_a_strong_predictor_is_named_but_kept(command):
    write(bill=np.exp(Y), y=Y)
    assert "'bill' predicts the target 'y' almost alone" in command("init t.csv --target y").stderr


def test_a_table_of_counts_is_split_as_individuals(command, few_resamples):
    people = pd.DataFrame(
        {"a": np.where(A > 3, "p", "q"), "b": np.where(B > 2, "r", "s"), "y": EVENT}
    )
    people.value_counts().rename("n").reset_index().to_csv("t.csv", index=False)
    grid('target = "y"', "logistic", 'validation = "k-fold"\nfolds = 3')
    assert "240 from t.csv; each row" in command("submit g.toml --workers 1 --full").stdout
    assert load_runs().n_test.sum() == N
    assert load_runs().test_auc.mean() == pytest.approx(roc_auc_score(EVENT, A > 3), abs=0.06)
    assert json.loads(command("evaluate 1 t.csv --format json").stdout)["n"] == N
    assert "`frequency`" in command("fit t.csv --target y --weights n", code=2).stderr


@pytest.mark.slow
def test_benchmark_tables_are_taken_as_they_are(tmp_path, shared_data):
    for name in "boston.csv", "servo.csv":
        shutil.copy(shared_data / "regression" / name, tmp_path)
    paper = (Path(__file__).parents[2] / "examples" / "paper.toml").read_text()
    paper = paper.partition("[[methods]]")[0].replace("repeats = 30", "repeats = 1")
    patterns = [shared_data / "regression" / "*.csv", shared_data / "pmlb" / "*.tsv.gz"]
    datasets = paper + "".join(f'[[datasets]]\npath = "{p}"\ntarget = -1\n' for p in patterns)
    (tmp_path / "g.toml").write_text(f'{datasets}[[methods]]\nalgorithm = "lr"\n')
    plan = plan_grid(tmp_path / "g.toml")
    assert [run.spec.kind for run in plan.runs] == ["regression"] * 32
    for source in plan.sources.values():
        assert not (source.dropped or source.group or source.missing_codes or source.units)
        assert not any("is taken for" in note for note in source.notes)
