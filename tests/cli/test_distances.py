import json
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from commands import main

from gpq.service.radiotherapy._distances import plan_pairs
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan

pytestmark = pytest.mark.slow

sitk = pytest.importorskip("SimpleITK")

gpq = partial(CliRunner().invoke, main, catch_exceptions=False)
OVERLAP = "distances patients.csv --kind overlap -o out.csv --workers 1"
PHANTOMS = Path(__file__).resolve().parents[2] / "examples" / "phantoms" / "make_phantoms.py"


@pytest.fixture(autouse=True)
def rods(tmp_path, monkeypatch):
    """Masks of one cross-section, from z = 0 to the length in their name."""
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    for length in 0, 10, 20, 30, 40:
        save_rod(f"scans/{length}.nrrd", length)


def save_rod(path, length):
    voxels = np.zeros((25, 4, 4), dtype=np.uint8)
    voxels[: length // 2] = 1
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((3, 3, 2))
    image.SetOrigin((0, 0, 1))
    sitk.WriteImage(image, path)


def patients(*rows, header=None):
    header = header or ("id,mask,roi" if any(row.count(",") == 2 for row in rows) else "id,mask")
    filled = [row + "," * (header.count(",") - row.count(",")) for row in rows]
    Path("patients.csv").write_text("\n".join([header, *filled]) + "\n")


def written():
    return {a + b: distance for a, b, distance in pd.read_csv("out.csv").to_numpy()}


def test_runs_follow_content_and_not_ids_order_or_paths():
    patients("a,scans/10.nrrd", "b,scans/20.nrrd", "c,scans/30.nrrd")
    assert gpq(OVERLAP).exit_code == 0
    assert written() == pytest.approx({"ab": 100 / 3, "ac": 50, "bc": 20})

    Path("scans").rename("moved")
    save_rod("other.nii.gz", 20)
    patients("z,moved/30.nrrd", "n,moved/40.nrrd", "y,other.nii.gz", "x,moved/10.nrrd")
    assert "6 runs, 3 already done" in gpq(OVERLAP).stderr
    expected = {"zn": 100 / 7, "zy": 20, "zx": 50, "ny": 100 / 3, "nx": 60, "yx": 100 / 3}
    assert written() == pytest.approx(expected)
    runs = json.loads(gpq("runs --format json").stdout)
    assert [run["distance"] for run in runs] == pytest.approx(list(expected.values()))
    assert gpq("show 1").exit_code == 0


def test_a_region_from_ranges_or_a_mask():
    patients("a,scans/40.nrrd,z=10:20", "b,scans/40.nrrd,scans/30.nrrd", "c,scans/30.nrrd")
    outcome = gpq(OVERLAP)
    assert written() == pytest.approx({"ab": 50, "ac": 50, "bc": 0})
    assert "'b', 'c' have the same image" in outcome.stderr


def test_files_that_change_or_move_after_submission():
    patients("a,scans/10.nrrd", "b,scans/20.nrrd", "c,scans/30.nrrd", "d,scans/40.nrrd")
    with Store("sqlite:///gpq.db") as store:
        record_plan(store, plan_pairs(Path("patients.csv"), "overlap", {})[0])
    save_rod("scans/30.nrrd", 50)
    Path("scans/40.nrrd").rename("40.nrrd")
    failed = gpq("retry --workers 1")
    assert failed.exit_code == 1
    assert "1 done" in failed.stderr
    assert "30.nrrd has changed since it was submitted" in failed.stderr
    assert "40.nrrd is not there" in failed.stderr

    patients("a,scans/10.nrrd", "b,scans/20.nrrd", "d,40.nrrd")
    assert gpq(OVERLAP).exit_code == 0
    assert written() == pytest.approx({"ab": 100 / 3, "ad": 60, "bd": 100 / 3})


def test_all_bad_rows_are_named_before_anything_is_stored():
    Path("text.nii.gz").write_text("no image")
    faults = {
        "scans/0.nrrd": "the mask is empty",
        "scans/none.nrrd": "no such file",
        "text.nii.gz": "no readable NIfTI",
        "scans": "fewer than two DICOM slices",
        "": "the cell is empty",
        "scans/10.nrrd#liver": "only a label's number",
        "scans/10.nrrd,z=50:": "empty within its `roi`. It spans x=-2:10 y=-2:10 z=0:10",
        "scans/10.nrrd,z=5:1": "from a lower number to a higher",
        "scans/10.nrrd,1:5": "one range in mm for each axis",
    }
    patients(*(f"p{n},{cells}" for n, cells in enumerate(faults)), "good,scans/10.nrrd")
    outcome = gpq(OVERLAP)
    assert outcome.exit_code == 2
    lines = outcome.stderr.splitlines()
    for n, (line, message) in enumerate(zip(lines, faults.values(), strict=True)):
        assert f"row {n + 2}, patient 'p{n}'" in line
        assert message in line
    assert not Path("gpq.db").exists()


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ("a", "", "duplicate id 'a'"),
        ("b", "--kind deformation", "no column 'ct'"),
        ("b", "-o patients.csv", "is an input"),
        ("b", "-o nowhere/out.csv", "cannot be written"),
        ("b", "--set oblique_stop=2", "Did you mean 'oblique_step'"),
    ],
)
def test_bad_tables_and_options(second, options, message):
    patients("a,scans/10.nrrd", f"{second},scans/20.nrrd")
    flag, _, value = options.partition(" ")
    chosen = {"--kind": "overlap", "-o": "out.csv"} | ({flag: value} if flag else {})
    outcome = gpq(f"distances patients.csv {' '.join(map(' '.join, chosen.items()))}")
    assert (outcome.exit_code, Path("gpq.db").exists()) == (2, False)
    assert message in outcome.stderr


def test_without_the_extra_workers_start_and_the_command_says_how_to_install_it():
    patients("a,scans/10.nrrd", "b,scans/20.nrrd")
    code = (
        "import sys; sys.modules.update(SimpleITK=None, pydicom=None);"
        "from gpq.service.runs._execution import prepare; prepare(['overlap', 'deformation']);"
        "from gpq.cli._main import main; main()"
    )
    command = [sys.executable, "-c", code, *OVERLAP.split()]
    stderr = subprocess.run(command, capture_output=True, text=True).stderr
    assert stderr.startswith("Error: Image distances need SimpleITK")
    assert "pip install '.[imaging]'" in stderr


def test_a_failed_registration_fails_its_pairs_alone(capfd):
    runpy.run_path(str(PHANTOMS))["make_cohort"](Path(), 2)
    speck = sitk.ReadImage("images/p01_ct.nii.gz")[:6, 10:16, 10:16] * 0
    speck[2, 2, 2] = 100
    sitk.WriteImage(speck, "speck.mha")
    patients("a,images/p01_ct.nii.gz", "b,speck.mha", "c,images/p02_ct.nii.gz", header="id,ct")
    before = set(Path().rglob("*"))
    quick = "--set n_resolutions=1 --set n_iterations=20 --set n_samples=300 --set grid_spacing=60"
    outcome = gpq(f"{OVERLAP.replace('overlap', 'deformation')} {quick}")
    assert outcome.exit_code == 1
    assert "on a and b" in outcome.stderr
    assert "rigid registration failed" in outcome.stderr
    for format in "text", "csv", "json":
        report = gpq(f"report --format {format}").stdout
        assert "a and b" not in report and "speck" not in report
    assert list(written()) == ["ac"]
    assert written()["ac"] > 0
    assert {path.name.split("-")[0] for path in set(Path().rglob("*")) - before} == {
        "gpq.db",
        "out.csv",
    }
    assert capfd.readouterr() == ("", "")


def test_real_overlaps_agree_with_the_reference(shared_data):
    folder = shared_data / "patients"
    cohort = pd.read_csv(folder / "patients.csv", nrows=5)
    patients(*(f"{id},{folder / mask}" for id, mask in cohort[["id", "mask"]].to_numpy()))
    assert gpq(OVERLAP).exit_code == 0
    both = pd.read_csv("out.csv").merge(pd.read_csv(folder / "overlap.csv"), on=["a", "b"])
    assert len(both) == 10
    assert list(both["distance_x"]) == pytest.approx(list(both["distance_y"]), abs=2)
