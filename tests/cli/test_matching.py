"""Pair datasets, from the two files to `gpq match`."""

import io
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import invoke

from gpq.service import load_model, load_runs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks")]

RNG = np.random.default_rng(0)
PATIENTS = pd.DataFrame(
    {
        "id": [f"p{i}" for i in range(20)],
        "weight": RNG.uniform(10, 30, 20),
        "noise": RNG.normal(size=20),
        "sex": RNG.choice(["F", "M"], 20),
        "ct": "unused.nii",
    }
)
A, B = np.array(list(itertools.combinations(range(20), 2))).T
TRUTH = np.abs(np.subtract.outer(*[PATIENTS.weight.to_numpy()] * 2))
DISTANCES = pd.DataFrame(
    {"a": PATIENTS.id.values[A], "b": PATIENTS.id.values[B], "distance": TRUTH[A, B]}
)


@pytest.fixture
def submit(command):
    def submit(keys="", method='algorithm = "lr"', patients=PATIENTS, distances=DISTANCES, code=0):
        patients.to_csv("patients.csv", index=False)
        distances.to_csv("distances.csv", index=False)
        Path("g.toml").write_text(
            'repeats = 1\n[[datasets]]\npatients = "patients.csv"\ndistances = "distances.csv"\n'
            f"{keys}\n[[methods]]\n{method}"
        )
        return command("submit g.toml", code)

    return submit


def held_out():
    predicted = pd.read_csv(io.StringIO(invoke("predictions 1").stdout))
    train, test = (np.flatnonzero(predicted.part == part) for part in ("train", "test"))
    return sorted(set(range(20)) - {*A[train], *B[train]}), test


def test_held_out_patients_are_matched_as_gpq_match_would(submit, command):
    report = submit().stdout
    (run,) = load_runs().itertuples()
    queries, test = held_out()
    cohort = np.setdiff1d(range(20), queries)
    assert (len(queries), run.n_train, run.n_test_groups) == (6, 14 * 13 // 2, 6)
    assert test.tolist() == np.flatnonzero(np.isin(A, queries) | np.isin(B, queries)).tolist()
    assert all(name in run.formula for name in ("weight_a", "weight_b", "sex_a"))

    PATIENTS.iloc[queries].to_csv("q.csv")
    PATIENTS.iloc[cohort].to_csv("c.csv")
    ranked = pd.read_csv(
        io.StringIO(command("match 1 --query q.csv --candidates c.csv --top 1").stdout)
    )
    chosen = ranked.candidate.str[1:].astype(int)
    assert run.match_distance == pytest.approx(TRUTH[queries, chosen].mean())

    true = TRUTH[np.ix_(queries, cohort)]
    features = np.c_[PATIENTS[["weight", "noise"]], PATIENTS.sex == "M"].astype(float)
    z = features / features[cohort].std(axis=0)
    nearest = ((z[queries, None] - z[cohort]) ** 2).sum(axis=2).argmin(axis=1)
    assert run.best_distance == pytest.approx(true.min(axis=1).mean())
    assert run.random_distance == pytest.approx(true.mean())
    assert run.nearest_distance == pytest.approx(true[range(6), nearest].mean())
    assert f"{run.nearest_distance:.3f}" in report
    assert "flatters" not in report


def test_the_papers_split_is_said_to_flatter(submit):
    assert "flatters" in submit('split = "pairs"').stdout
    assert load_runs().n_test[0] == 57


def test_a_symmetric_model(submit):
    submit("symmetric = true", 'algorithm = "rf"\nn_estimators = 5')
    a, b = (PATIENTS.iloc[side].reset_index(drop=True) for side in (A, B))
    one_way, other_way = (x.add_suffix("_a").join(y.add_suffix("_b")) for x, y in [(a, b), (b, a)])
    np.testing.assert_array_equal(load_model(1).predict(one_way), load_model(1).predict(other_way))


@pytest.mark.parametrize(
    "method",
    [
        'algorithm = "sgp-mo"\nmax_generations = 2\npopulation_size = 50',
        'algorithm = "elr"\nn_features = 2\nmax_generations = 1',
        'algorithm = "group-lasso"',
    ],
)
def test_methods_that_validate_work_on_pairs(submit, method):
    submit("symmetric = true", method)
    assert load_runs().test_r2.iloc[-1] > 0.95


def test_order_direction_and_repetition_of_pairs_do_not_matter(submit):
    submit()
    swapped = DISTANCES.rename(columns={"a": "b", "b": "a"})
    assert "1 already done" in submit(distances=pd.concat([swapped[::-1], DISTANCES[:5]])).stderr


def test_a_final_model_ranks_and_warns_outside_the_cohort(submit, command):
    submit()
    command("fit patients.csv --distances distances.csv --symmetric --algorithm lr")
    Path("q.csv").write_text("id,weight,noise,sex\n=big,99,0,F\n")
    outcome = command("match 2 --query q.csv --candidates patients.csv")
    ranked = pd.read_csv(io.StringIO(outcome.stdout))
    assert ranked.candidate.tolist() == PATIENTS.sort_values("weight").id[::-1].tolist()
    assert ranked["query"][0] == "'=big"
    assert "'=big' is outside the range of the training cohort: weight is 99" in outcome.stderr
    assert json.loads(command("report --format json").stdout)["runs"]["done"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patients": pd.concat([PATIENTS, PATIENTS[:1]])}, "duplicate id 'p0', in rows 2, 22"),
        ({"patients": PATIENTS[1:]}, "unknown id 'p0'"),
        ({"patients": PATIENTS.drop(columns="id")}, "needs a column 'id'"),
        ({"patients": PATIENTS.assign(weight=[None, *range(19)])}, "column 'weight', row 2"),
        (
            {
                "distances": pd.concat(
                    [DISTANCES, DISTANCES[:1].assign(a="p1", b="p0", distance=99)]
                )
            },
            "rows 2, 192: conflicting distances for the pair 'p0' and 'p1'",
        ),
        ({"distances": DISTANCES.assign(distance=-1)}, "cannot be negative"),
        ({"distances": DISTANCES[:2]}, "too small to split"),
        ({"keys": 'target = "weight"'}, "`target` does not go with `patients`"),
    ],
)
def test_bad_input_is_named_before_anything_is_stored(submit, change, message):
    assert message in submit(**change, code=2).stderr
    assert not Path("gpq.db").exists()


def test_the_order_of_the_patients_is_no_clue(submit):
    submit(patients=PATIENTS.sort_values("weight"))
    assert load_runs().test_r2[0] < 0.3


def test_ids_stay_as_they_are_written(submit, command):
    ids = {
        f"p{i}": id for i, id in enumerate(["0042", "1.1", "1.10", "12E3", *map(str, range(16))])
    }
    submit(
        patients=PATIENTS.replace(ids).rename(columns={"id": "ID"}),
        distances=DISTANCES.replace(ids),
    )
    ranking = command("match 1 --query patients.csv --candidates patients.csv --top 1").stdout
    assert [line.split(",")[0] for line in ranking.split()[1:]] == list(ids.values())
