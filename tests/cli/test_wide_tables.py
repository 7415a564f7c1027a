"""What a table's size and its share of gaps change."""

import io
import runpy

import numpy as np
import pandas as pd
import pytest
from tables import dataset_of

RNG = np.random.default_rng(0)


def test_rare_categories_of_very_many_are_pooled_as_the_reference(command):
    codes = np.r_[np.arange(600) % 3, 3 + np.arange(1400) // 2]
    table = pd.DataFrame({"code": np.char.add("D", codes.astype(str)), "x": RNG.random(2000)})
    table["y"] = table.x + np.where(codes < 3, codes + 1, 0) + RNG.normal(size=2000)
    table.to_csv("t.csv", index=False)
    fit = "fit t.csv --target y --algorithm lr --one-hot code"
    assert "only the 3 commonest, and the rest, with 70% of the rows" in command(fit).stderr
    design = np.c_[np.ones(2000), table.x, codes[:, None] == np.arange(3)]
    expected = pytest.approx(design @ np.linalg.lstsq(design, table.y)[0])
    assert pd.read_csv(io.StringIO(command("predict 1 t.csv").stdout)).prediction.values == expected
    command("show 1 --format python -o model.py")
    assert np.asarray(runpy.run_path("model.py")["predict"](table)) == expected
    assert "pooled as its reference" in command(f"{fit} --reference code=D1", 2).stderr


@pytest.mark.parametrize(
    ("n_gaps", "n_columns", "is_multiple"), [(10, 3, False), (11, 3, True), (11, 101, False)]
)
def test_many_gaps_in_a_small_table_are_imputed_multiply(tmp_path, n_gaps, n_columns, is_multiple):
    table = pd.DataFrame(RNG.random((220, n_columns))).add_prefix("x").assign(y=RNG.random(220))
    table.loc[: n_gaps - 1, "x0"] = table.loc[200:, ["x0", "y"]] = np.nan
    table.to_csv(tmp_path / "t.csv", index=False)
    dataset = dataset_of(tmp_path / "t.csv")
    assert (dataset.impute, dataset.imputes_multiply) == (True, is_multiple)
