"""Value labels mean the same in training and in new rows, or the file is refused."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

RNG = np.random.default_rng(0)
N = 120
GRADE = np.resize([0, 1, 2, 3], N)
ROWS = pd.DataFrame(
    {
        "age": RNG.normal(60, 9, N).round(),
        "grade": GRADE,
        "smoker": RNG.integers(0, 2, N),
        "time": np.ceil(RNG.exponential(900 / np.exp(0.5 * GRADE))),
        "status": (RNG.random(N) < 0.7).astype(int),
    }
)
WORDS = dict(enumerate(["none", "mild", "marked", "severe"]))
WITH_NINES = np.where(np.arange(N) % 11, GRADE, 9)
FIT = "--target time --horizon 365 --algorithm cox --missing impute"


def save(path="t.sav", **columns):
    """Each of the `columns` has its codes and their labels."""
    table = ROWS.assign(**{name: codes for name, (codes, _) in columns.items()})
    labels = {name: labels for name, (_, labels) in columns.items()}
    pyreadstat.write_sav(table, path, variable_value_labels=labels)
    return path


def risks(output):
    return pd.read_csv(io.StringIO(output.stdout)).probability.to_numpy()


@pytest.fixture
def plain(command):
    """Run 1 is trained on codes without labels."""
    ROWS.to_csv("t.csv", index=False)
    command(f"fit t.csv {FIT}")


STYLES = [
    (GRADE, WORDS),
    (GRADE + 1, {1: "0", 2: "1", 3: "2", 4: "3"}),
    (GRADE + 1, {1: "0", 2: "1", 3: "2", 4: "3+"}),
    (GRADE, {0: "none", 1: "1", 2: "2", 3: "5"}),
    (GRADE, {0: "-", 1: "+", 2: "++", 3: "++"}),
    (WITH_NINES + 1, {1: "0", 2: "1", 3: "2", 4: "3", 10: "not assessed"}),
    (WITH_NINES, {**WORDS, 9: "unknown"}),
    (WITH_NINES, {0: "none", 3: "worst", 9: "refused"}),
    (np.array(list("ABCD"))[GRADE], dict(zip("ABCD", WORDS.values(), strict=True))),
    (np.array(list("ABCX"))[GRADE], {"X": "unknown"}),
]


@pytest.mark.parametrize("flag", ["--predictors", "--ordinal", "--one-hot"])
def test_a_model_reproduces_its_predictions_from_its_training_file(command, flag):
    shuffle = np.random.default_rng(1).permutation
    columns = {f"x{j}": (shuffle(codes), labels) for j, (codes, labels) in enumerate(STYLES)}
    save(**columns, status=(ROWS.status + 1, {1: "0", 2: "1"}))
    command(f"fit t.sav {FIT} " + " ".join(f"{flag} {name}" for name in columns))
    assert risks(command("predict 1 t.sav")) == pytest.approx(risks(command("predictions 1")))
    assert f"{ROWS.status.sum()} events" in command("evaluate 1 t.sav").output


def test_labels_that_are_numbers_are_the_values(command, plain):
    save(grade=(GRADE + 1, {1: "0", 2: "1", 3: "2", 4: "3"}))
    assert risks(command("predict 1 t.sav")) == pytest.approx(risks(command("predict 1 t.csv")))


def test_other_codes_are_matched_by_their_labels(command):
    command(f"fit {save(grade=(GRADE, WORDS))} {FIT} --ordinal grade")
    save("new.sav", grade=(4 - GRADE, {4 - code: text.upper() for code, text in WORDS.items()}))
    assert risks(command("predict 1 new.sav")) == pytest.approx(risks(command("predict 1 t.sav")))
    save("new.sav", grade=(GRADE + 1, {1: "none", 4: "severe"}))
    assert "not all values can be matched" in command("predict 1 new.sav", 2).output


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"status": (1 - ROWS.status, {0: "dead", 1: "alive"})}, "1 marked the event"),
        ({"smoker": (2 - ROWS.smoker, {1: "yes", 2: "no"})}, "taken for no and yes"),
        ({"grade": (GRADE + 1, {g + 1: f"grade {g}" for g in range(4)})}, "numbers in its labels"),
        ({"grade": (GRADE, {g: f"{g + 1}0" for g in range(4)})}, "fit its codes"),
        ({"grade": (WITH_NINES, {9: "mislaid"})}, "9 is labelled 'mislaid'"),
    ],
)
def test_labels_that_contradict_the_model_are_refused(command, plain, columns, reason):
    assert reason in command(f"evaluate 1 {save(**columns)}", 2).output
    Path("g.toml").write_text(
        'name = "g"\n[[datasets]]\npath = "t.csv"\ntest = "t.sav"\ntarget = "time"\n'
        '[[methods]]\nalgorithm = "cox"\n'
    )
    assert reason in command("submit g.toml --dry-run", 2).output


def test_codes_that_cannot_be_checked_are_spelt_out(command, plain):
    save(grade=(GRADE, WORDS), status=(ROWS.status, {0: "alive", 1: "dead"}))
    assert "'grade', where 0 = 'none', 1 = 'mild'" in command("evaluate 1 t.sav").output


@pytest.mark.parametrize(
    "grade",
    [
        (WITH_NINES, {9: "mislaid"}),
        (WITH_NINES, {0: "fit", 9: "mislaid"}),
        (np.where(WITH_NINES == 9, -1, GRADE), {-1: "mislaid"}),
        (np.where(WITH_NINES == 9, 0, ROWS.age + GRADE), {0: "mislaid"}),
        (np.where(WITH_NINES == 9, 99, ROWS.age * 2 + GRADE * 10), {99: "mislaid"}),
    ],
)
def test_a_labelled_code_apart_from_the_amounts_is_refused(command, grade):
    assert '["mislaid", "NA"]' in command(f"fit {save(grade=grade)} {FIT}", 2).output


def test_such_a_code_stays_as_the_user_settled_it(command):
    save(grade=(WITH_NINES, {9: "mislaid"}))
    assert "'mislaid' counts as missing" in command(f"fit t.sav {FIT} --na-values mislaid").output
    command(f"fit t.sav {FIT} --keep grade")
    ROWS.assign(grade=WITH_NINES).to_csv("t.csv", index=False)
    for run, file in (1, "t.sav"), (1, "t.csv"), (2, "t.sav"):
        found = risks(command(f"predict {run} {file}"))
        assert found == pytest.approx(risks(command(f"predictions {run}")))


@pytest.mark.parametrize(
    "grade",
    [
        (np.where(WITH_NINES == 9, 10, GRADE), {0: "no pain", 10: "unbearable"}),
        (np.where(WITH_NINES == 9, 90, GRADE + 60), {90: "90 or older"}),
        (np.resize(range(-3, 4), N), {-3: "disagree", 0: "neutral", 3: "agree"}),
        (np.resize(range(1, 10), N), {1: "low", 8: "high", 9: "very high"}),
    ],
)
def test_ends_of_scales_and_top_codes_are_amounts(command, grade):
    assert "missing" not in command(f"fit {save(grade=grade)} {FIT}").output
