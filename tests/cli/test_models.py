import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from commands import main


@pytest.mark.slow
def test_fit_then_predict(command):
    Path("old.csv").write_text("id,x,g,y\n7,1,A,3\n1,2,B,15\n4,3,A,7\n2,4,B,19\n")
    Path("new.csv").write_text("g,x\nB,10\n\nA,0\nZ,0\n")
    fitted = command("fit old.csv --target y --algorithm lr --drop id")
    assert "g_B" in fitted.stdout

    installed = Path(sys.executable).with_name("gpq")
    assert b"1 done" in subprocess.check_output([installed, "status"])
    predicted = command("predict 1 new.csv")
    header, *values = (line.split(",")[0] for line in predicted.stdout.splitlines())
    assert header == "prediction"
    assert list(map(float, values)) == pytest.approx(
        [31, float("nan"), 1, float("nan")], nan_ok=True
    )
    assert "unknown category 'Z'" in predicted.stderr


def test_another_size_of_the_default_algorithm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).uniform(1, 5, (2, 80))
    pd.DataFrame({"a": a, "b": b, "y": 10 * a + np.log(b)}).to_csv("old.csv", index=False)
    pd.DataFrame({"a": [2, 3], "b": [2, 1e-4]}).to_csv("new.csv", index=False)
    gpq = partial(CliRunner().invoke, main)
    assert gpq("fit old.csv --target y --set target_error=0").exit_code == 0

    whole = gpq("predict 1 new.csv")
    assert pd.read_csv(io.StringIO(whole.stdout)).prediction.tolist() == pytest.approx(
        [20 + np.log(2), 30 + np.log(1e-4)]
    )
    assert "not known to be defined in row 3" in whole.stderr

    line = np.polyfit(a, 10 * a + np.log(b), 1)
    small = [row.split(",")[0] for row in gpq("predict 1 new.csv --size 5").stdout.split()[1:]]
    assert list(map(float, small)) == pytest.approx(np.polyval(line, [2, 3]))
    shown = json.loads(gpq("show 1 --size 5 --format json").stdout)
    assert shown["size"] == 5
    assert shown["metrics"]["train_r2"] == pytest.approx(
        np.corrcoef(a, 10 * a + np.log(b))[0, 1] ** 2
    )
    assert "has size 1, not 0" in gpq("show 1 --size 0").stderr
