import io
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from commands import main
from scipy import sparse
from servers import without_workers

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks")]

EXAMPLE = Path(__file__).parents[2] / "examples" / "planning"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("plans") / "example")
    runpy.run_path(folder / "make_case.py")
    return folder


@pytest.fixture(scope="module")
def gpq(folder):
    def run(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), f"--db=sqlite:///{folder}/x.db"])
        assert result.exit_code == 0, result.output
        return result.stdout

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GPQ_BROKER_URL", raising=False)
        run("submit", folder / "plans.toml", "--workers=1")
    return run


def test_each_plan_is_one_run_and_more_beams_do_better(gpq):
    runs = pd.DataFrame(json.loads(gpq("runs", "--format=json")))
    assert runs.n_beams.tolist() == [3, 5, 12] * 2
    assert (np.diff(runs.objective.to_numpy().reshape(2, 3)) < 0).all()


def test_exported_weights_give_the_reported_doses(gpq, folder):
    plan = json.loads(gpq("report", "--format=json"))["cases"][0]["plans"][1]
    table = pd.read_csv(io.StringIO(gpq("show", plan["run"], "--format=csv")))
    assert table.query("weight > 0").gantry_deg.unique().tolist() == plan["gantry_deg"]
    dose = sparse.load_npz(folder / "phantom.npz") @ table.weight.to_numpy()
    with np.load(folder / "phantom.npz") as case:
        labels = case["row_structure"]
    for label, structure in enumerate(plan["structures"]):
        doses = dose[labels == label]
        d95, d10 = -np.quantile(-doses, [0.95, 0.1], method="inverted_cdf")
        found = [structure[key] for key in ("d95", "d10", "mean", "max")]
        assert found == pytest.approx([d95, d10, doses.mean(), doses.max()])
    organ_eud = np.mean(dose[labels == 1] ** 8) ** (1 / 8)
    assert plan["goals"][2]["achieved_eud"] == pytest.approx(organ_eud)
    assert f"{organ_eud:.2f} (a=8)" in gpq("show", plan["run"])


def test_the_report_compares_only_like_goals_and_draws(gpq, folder, fine_figures):
    text = " ".join(gpq("report", "--figures", folder / "out", "--figure-format=svg").split())
    assert "with Organ max eud=10, eud-plan (max_beams=12) [Organ eud=10] has the lowest" in text
    assert "2 sets of goals" in text
    assert len(list((folder / "out").glob("*dvh*"))) == 6
    [figure] = (folder / "out").glob("*-beams.svg")
    assert "Organ max eud=20" in figure.read_text()


def test_a_case_without_a_finished_plan_is_reported(command, folder):
    command(f"submit {folder}/plans.toml {without_workers()}")
    assert "No plan for phantom has finished." in command("report").stdout
    assert json.loads(command("report --format json").stdout)["cases"][0]["plans"] == []
