"""Every export gives the numbers of `predict`."""

import io
import subprocess
from contextlib import chdir
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import programs
import pytest
from commands import invoke
from servers import find_binary

from gpq.engine import Formula
from gpq.engine.expression._operators import OPERATORS, Call, Operator, in_formulas
from gpq.engine.expression._program import Variable, weighted_sum
from gpq.service._applying import ModelWithIntervals, row_uncertainty
from gpq.service._records import StoredRun
from gpq.service.exports import export_calculator, export_text, export_workbook
from gpq.service.runs._restoring import restore_model, run_as_used
from gpq.service.store._store import Store
from gpq.service.tables._names import tidy

pytestmark = pytest.mark.slow

AGE, KIND = 'age\n"in years"; -- 100% \\', "=kind's </script><i>é"
KINDS = ['O\'Neil "x"', "=1+1", "<img src=x>\\", "größer  2", "A", "a", "${0}", "a\nb", "été"]
CLASSES = np.array(["it's <b>no", 'ça "va" \\', "z %s"])
COMMON = [AGE, KIND, "if", "site", "stage", "smokes"]
FITS = [
    "--target y --algorithm lr",
    "--target two --task classification --algorithm logistic",
    "--target two --task classification --algorithm pattern-search --set prune=false",
    "--target two --task classification --algorithm svm-linear",
    "--target three --task classification --algorithm logistic",
    "--target time --task survival --event dead --horizon 1 --algorithm cox",
    "--target time --task survival --event dead --algorithm cox --na-values -200 --na-values NA",
    "--target n --task count --exposure years --algorithm poisson",
    "--target two --task classification --algorithm logistic --set splines=4",
    "--target time --task survival --event dead --horizon 1 --algorithm points",
    "--target time --event cause --positive 1 --censored 0 --horizon 1 --algorithm cox",
    "--target time --event cause --positive 1 --censored 0 --horizon 1 --algorithm points",
    "--target two --task classification --algorithm points --missing multiple",
    "--target two --task classification --algorithm logistic --missing multiple",
    "--target cost --form a*exp(b*if_+stage) --loss relative --set max_evaluations=2000",
    "--target y --form a+b*if_*stage --loss squared --set max_evaluations=2000",
    "--target cost --algorithm lr",
    "--target change --algorithm lr",
]
A, B = Variable(0), Variable(1)
FORMULAS = [
    (2.5,),
    ("mul", 1e-30, "square", "exp", "mul", -200.0, "square", A),  # underflows
    ("div", "exp", "mul", 100.0, A, "add", 1.0, "exp", "mul", 100.0, B),
    ("sub", "div", 1.0, 2.0, "sub", "mul", -2.0, A, "square", "add", -1.0, B),
    ("add", "pow", "sub", A, 5.0, 3.0, "neg", "pow", "abs", "sub", 0.5, B, -0.55),  # below 0
    ("mul", 1e12, "erf", "mul", 1e-12, "erf", "mul", 2.5, "add", A, "div", B, 7.0),
    (*["max", 0.1, "sqrt", "add", 1.0, "log", "add", 4.0] * 8, A),
    weighted_sum(1, np.arange(-22, 23) / 7, [("sin", "mul", float(k), A) for k in range(45)]),
]
# It has no spelling of its own, as a new row of the table would not.
NEWCOMER = Operator(
    name="asinh", arity=1, numpy=np.arcsinh, sympy=lambda sympy, a: sympy.asinh(a), printed=Call()
)


@dataclass
class Case:
    run: StoredRun
    cells: pd.DataFrame  # as text
    typed: pd.DataFrame
    expected: pd.DataFrame
    uncertainty: object = "of no reason"

    def export(self, format):
        if format == "html":
            return export_calculator(self.run, lambda _: self.uncertainty)
        return export_text(self.run, format)

    def workbook(self):
        return export_workbook(self.run)


def gpq(*arguments):
    assert (outcome := invoke(arguments)).exit_code == 0, outcome.output


def cohort(n=150):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            AGE: rng.uniform(20, 80, n).round(1),
            KIND: rng.choice(KINDS, n),
            "if": rng.integers(0, 9, n),
            "site": rng.choice([0, 10, 2.5], n),
            "stage": rng.choice(["I", "II", "III"], n),
            "smokes": rng.random(n) < 0.5,
            "years": rng.uniform(1, 3, n),
        }
    )
    table["if"] = (table["if"] + table[AGE] // 20 * 3 + 2 * table.smokes).astype(int) // 2
    z = (table[AGE] - 50) / 15 + table.smokes - (table[KIND] == "a") + table["if"] / 5 - 1
    table = table.assign(
        y=z + rng.normal(size=n),
        two=CLASSES[1 * (z + rng.logistic(size=n) > 0)],
        three=CLASSES[np.digitize(z + rng.logistic(size=n), [-1, 1])],
        time=rng.exponential(np.exp(-z)),
        dead=1 * (rng.random(n) < 0.8),
        n=rng.poisson(table.years * np.exp(z / 2)),
        cost=np.exp(z + rng.normal(size=n) / 2).round(1),  # some are 0
        change=z + np.exp(z / 2) * rng.normal(size=n),
        cause=rng.choice(4, n, p=[0.2, 0.4, 0.25, 0.15]),
    )
    return table.astype({"site": object}).replace({"site": {0.0: 0, 10.0: 10}})


def case_of(run, cells, typed=None):
    text = cells.to_csv(index=False)
    typed = pd.read_csv(io.StringIO(text)) if typed is None else typed
    model = restore_model(run, None)
    expected = pd.DataFrame({"prediction": model.predict(typed)})
    if model._has_probabilities:
        chances = pd.DataFrame(model.probability(typed))
        names = (
            [f"probability_{label}" for label in chances]
            if chances.shape[1] > 1
            else ["probability"]
        )
        expected[names] = chances.to_numpy()
    return Case(run, cells, typed, expected)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    table = cohort()
    new = table[[*COMMON, "years"]][:26].astype(str)
    new.loc[0, AGE], new.loc[1, AGE], new.loc[2, KIND], new.loc[3, "stage"] = "", "NA", "", ""
    new.loc[4, KIND], new.loc[5, "stage"], new.loc[6, "site"] = "new", "IV", "1"
    new.loc[7, AGE], new.loc[8, AGE], new.loc[9, AGE] = "3000", "-200", "-400"
    new.loc[10, "years"], new.loc[11, "years"], new.loc[12, "site"] = "", "0", "010.00"
    new["smokes"] = new.smokes.str.lower()
    spellings = ["e\u0301te\u0301", "ÉTÉ", "größer\xa02", "Größer 2.", "a b", 'o\'neil "X"']
    new.loc[13:18, KIND], new.loc[19, "site"], new.loc[20, "stage"] = spellings, "+10", "ii"
    whole = pd.DataFrame([(a, b) for a in (-3, -1, 0, 1, 2) for b in (-2, 0, 3)], columns=[*"ab"])
    with (
        chdir(tmp_path_factory.mktemp("fits")),
        pytest.MonkeyPatch.context() as patch,
        pytest.warns(UserWarning),
    ):
        table.to_csv("t.csv", index=False)
        whole.assign(y=whole.a * whole.b).to_csv("ab.csv", index=False)
        keys = [word for name in COMMON for word in ("--predictors", name)]
        keys += ["--one-hot=site", f"--one-hot={KIND}", "--ordinal=stage"]
        for fit in FITS:
            gpq(
                "fit",
                "t.csv",
                *keys,
                *fit.split(),
                *["--missing=impute"] * ("--missing" not in fit),
            )
        gpq("fit", "ab.csv", "--target", "y", "--algorithm", "lr")
        with Store(None) as store:
            *runs, base = (run_as_used(store, id, None) for id in range(1, len(FITS) + 2))
            found = [
                replace(case_of(run, new), uncertainty=row_uncertainty(store, run)) for run in runs
            ]

        def with_formula(program, rows):
            model = {**base.result.model, "expression": Formula(program, ("a", "b")).to_json()}
            return case_of(
                replace(base, result=replace(base.result, model=model)), rows.astype(str)
            )

        patch.setitem(OPERATORS, "asinh", NEWCOMER)
        found += [with_formula(program, whole) for program in FORMULAS]
        # An operator that can be undefined stands alone, or it would hide the others in a sum.
        each = [(op.name, *(A, B)[: op.arity]) for op in in_formulas()]
        rows = pd.concat([whole, whole / 4], ignore_index=True)
        total = [p for p in each if np.isfinite(Formula(p, ("a", "b")).evaluate(rows)).all()]
        together = weighted_sum(0, np.sqrt(2 + np.arange(len(total))), total)
        found += [with_formula(p, rows) for p in [together, *each] if p not in total]
        found.append(with_formula(("div", A, B), whole))  # of integers
        # Without imputation, a gap leaves no prediction, even inside a maximum.
        gap = with_formula(("max", A, B), whole)
        gap.cells.loc[0, "a"], gap.typed.loc[0, "a"], gap.expected.loc[0] = "", np.nan, np.nan
        yield [*found, gap]


@pytest.fixture(scope="module")
def codes(tmp_path_factory):
    """A number cannot choose between codes that differ only by their spelling."""
    with chdir(tmp_path_factory.mktemp("codes")):
        pd.DataFrame({"icd": ["038", "38", "410"] * 10, "y": [1, 2, 3] * 10}).to_csv("t.csv")
        gpq("fit", "t.csv", "--target=y", "--predictors=icd", "--algorithm=lr")
        with Store(None) as store:
            run = run_as_used(store, 1, None)
    numbers, texts = (pd.DataFrame({"icd": part}) for part in ([38, 410], ["038", "38", "V1"]))
    return [
        Case(run, rows.astype(str), rows, pd.DataFrame({"prediction": expected}))
        for rows, expected in [(numbers, [np.nan, 3]), (texts, [1, 2, np.nan])]
    ]


def check(cases, results):
    for at, (case, result) in enumerate(zip(cases, results, strict=True)):
        assert len(result) >= len(case.cells) - 12, at
        for name, expected in case.expected.loc[result.index].items():
            if expected.dtype.kind != "f":
                found = result[name].where(result[name].isin(CLASSES), "")
                assert found.tolist() == expected.fillna("").tolist(), at
                continue
            found = pd.to_numeric(result[name], errors="coerce").to_numpy(float)
            found, expected = (
                np.where(np.isfinite(part), part, np.nan) for part in (found, expected)
            )
            atol = 1e-13 if name == "prediction" else 1e-19  # Calc writes 20 decimals
            np.testing.assert_allclose(found, expected, 1e-9, atol, err_msg=f"case {at}")


def test_python(cases):
    results = []
    for case in cases:
        exec(case.export("python"), module := {})
        result = pd.DataFrame({"prediction": module["predict"](case.typed)})
        if chances := list(case.expected)[1:]:
            result[chances] = np.c_[module["probability"](case.typed)]
        results.append(result)
    check(cases, results)


def test_python_adds_up_more_terms_than_it_can_compile_at_once(cases):
    run, n_terms = cases[-1].run, 3500
    formula = Formula(weighted_sum(0, [2] * n_terms, [(A,)] * n_terms), ("a", "b"))
    model = {**run.result.model, "expression": formula.to_json()}
    exec(export_text(replace(run, result=replace(run.result, model=model)), "python"), module := {})
    assert module["predict"]({"a": [1]}) == [2 * n_terms]


def test_r(cases, codes, tmp_path):
    check(cases + codes, programs.in_r(cases + codes, tmp_path))


def test_r_ignores_case_unless_it_tells_units_or_columns_apart(command, tmp_path):
    table = pd.DataFrame(np.eye(5)[:, :3], columns=["P [mW]", "a", "A"]).assign(y=[1.5, 2, 4, 0, 0])
    table.to_csv("t.csv", index=False)
    command("fit t.csv --target y --algorithm lr")
    command("show 1 -o model.R")
    (tmp_path / "try.R").write_text(
        'source("model.R")\n'
        'for (headers in list(c("p [mW]", "a", "A"), c("P [MW]", "a", "A"), c("P [mW]", "a", "b")))'
        ' cat(class(try(gpq_predict(setNames(data.frame(1, 0, 0), headers)))), "")'
    )
    found = subprocess.run([find_binary("Rscript"), "try.R"], capture_output=True, text=True)
    assert found.stdout.split() == ["data.frame", "try-error", "try-error"]


@pytest.mark.parametrize("typed", [True, False])
def test_sqlite(cases, typed):
    check(cases, programs.in_sqlite(cases, typed))


@pytest.mark.parametrize("typed", [True, False])
def test_postgresql(cases, postgres, typed):
    check(cases, programs.in_postgresql(cases, postgres.new_database(), typed))


def test_a_spreadsheet(cases, codes, tmp_path):
    results = programs.in_a_spreadsheet(cases + codes, tmp_path)
    check(cases + codes, results)
    assert results[0].note[[0, 8]].tolist() == ["", "outside the training range"]
    assert results[0].note[7].startswith("no prediction")
    assert cases[0].expected.prediction[13:21].notna().all()
    assert cases[0].expected.prediction[4:8].isna().all()

    (tmp_path / "pasted.csv").write_text(cases[1].export("excel"))
    programs.recalculate(
        ["pasted.csv"], tmp_path, "--infilter=CSV:9,,76,1,,0,false,false,false,false,false,0,true"
    )
    pasted = pd.read_csv(tmp_path / "out" / "pasted.csv")
    check([case_of(cases[1].run, pasted[[*map(tidy, COMMON)]])], [pasted])


def with_intervals(case):
    if isinstance(case.uncertainty, str):
        return case
    model = restore_model(case.run, None)
    model = ModelWithIntervals(model._stored, model._predictor, case.uncertainty)
    with pytest.warns(UserWarning):
        return replace(case, expected=case.expected.join(model.predict_interval(case.typed)))


def test_the_calculator(cases, tmp_path):
    chromium, cases = find_binary("chromium"), list(map(with_intervals, cases))
    assert sum(case.expected.shape[1] > 2 for case in cases) == 12
    noises = [case.uncertainty.uneven for case in cases[len(FITS) - 2 : len(FITS)]]
    assert noises[0].shift and not noises[1].location
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, events = (
            playwright.chromium.launch(executable_path=chromium).new_page(offline=True),
            [],
        )
        page.on(
            "request", lambda request: request.url.startswith("file:") or events.append(request)
        )
        page.on("pageerror", lambda error: events.append(error))
        check(cases, programs.in_a_browser(cases, page, tmp_path))

        page.goto((tmp_path / "1.html").as_uri())
        assert page.locator("img, i, b").count() == 0 and not events
        assert KIND in page.inner_text("form") and not page.inner_text("#warnings")
        page.locator("input").first.fill("95")
        assert f"{tidy(AGE)} is outside the training range" in page.inner_text("#warnings")
        shares = page.locator("td:nth-child(4)").all_inner_texts()
        assert shares[:3] == ["", "100%", "0%"]
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_black_box_is_refused_and_leaves_no_file(command, tmp_path):
    cohort(40)[["if", "y"]].to_csv("t.csv", index=False)
    command("fit t.csv --target y --algorithm svm")
    for flags in "--format r", "--format sql", "--format excel", "-o m.xlsx", "-o m.html":
        assert "has no formula" in command(f"show 1 {flags}", code=2).stderr
    assert not list(tmp_path.glob("m.*"))
