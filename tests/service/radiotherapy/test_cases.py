import numpy as np
import pytest
from scipy import io, sparse

from gpq.engine import GpqError, InputError
from gpq.service._records import Snapshot
from gpq.service.grid._plan import plan_grid
from gpq.service.radiotherapy._case import from_snapshot, read_case, to_snapshot

DOSE = np.array([[1.0, 0.5, 0], [0, 1, 0.25], [0.125, 0, 0], [0, 0, 0]])
GRID = """[[cases]]
path = "c.npz"
goals = [
  {{ structure = "T", bound = "max", a = 8, eud = 52, n = 3 }},
  {{ {} }},
]
[[methods]]
algorithm = "eud-plan"
"""
GOAL = 'structure = "T", bound = "min", a = -8, eud = 50, n = 3'


def write_npz(path, matrix=None, **changes):
    sparse.save_npz(path, sparse.csr_array(DOSE) if matrix is None else matrix)
    with np.load(path) as saved:
        arrays = {
            **saved,
            "structure_names": ["T", "O", "none"],
            "row_structure": [0, 0, 1, 1],
            "col_beam": [0, 1, 1],
            "gantry_deg": [0, 90],
            **changes,
        }
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def plan(folder, goal=GOAL, **changes):
    write_npz(folder / "c.npz", **changes)
    (folder / "g.toml").write_text(GRID.format(goal))
    return plan_grid(folder / "g.toml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": [1, 1, -2, 1, 1]}, "negative entries .* -2 in row 1, column 1"),
        ({"data": [1, 1, 1, np.nan, 1]}, "non-finite entries .* row 1, column 2"),
        ({"data": np.ones(5, complex)}, "real numbers"),
        ({"indices": [0, 1, 1, 2, 7]}, "damaged"),
        ({"shape": [4, 1_000_001]}, "more than the limit"),
        ({"row_structure": [0, 0, 1]}, "`row_structure` has 3 entries, .* 4"),
        ({"row_structure": [0, 0, 1, 3]}, "`row_structure` has 3 at position 3"),
        ({"row_volume_cc": [1, 0, 1, 1]}, "`row_volume_cc` has 0 at position 1"),
        ({"col_beam": [0, 1]}, "`col_beam` has 2 entries"),
        ({"col_beam": [0, 1, 2]}, "from 0 to 1"),
        ({"col_beam": None}, "lacks the arrays 'col_beam'"),
        ({"gantry_deg": [0, np.inf]}, "`gantry_deg` has inf"),
        ({"structure_names": ["T", "T"]}, "several structures are named 'T'"),
        ({"structure_names": np.array(["T", "O"], object)}, "never unpickles"),
        ({"row_structure": [0, 0, 1, 0]}, "goal 2: no beam reaches 1 of the 3 .* 'T': rows 3 "),
    ],
)
def test_a_bad_case_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"c\.npz.*{message}"):
        plan(tmp_path, **changes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"T"', '"t"', "goal 2: unknown structure 't'. Did you mean 'T'"),
        ('"T"', '"none"', "goal 2: the structure 'none' is empty"),
        ("a = -8", "a = 0", "goal 2: a = 0"),
        ("a = -8", "sweep = { a = [-8, 0.0] }", "goal 2: a = 0"),
        ("eud = 50", "eud = nan", "goal 2: `eud` must be from"),
        ("eud = 50", "eud = true", "goal 2: `eud` must be a number"),
        ("eud = 50", "edu = 50", "goal 2: unknown key 'edu'"),
        ("eud = 50,", "", "goal 2: the key `eud` is required"),
        ("n = 3", "n = 3, sweep = { n = [1] }", "both set and swept"),
        ("n = 3", "sweep = { n = [1, 1.0] }", "a value twice"),
        ("n = 3", "sweep = { n = [] }", "a table of lists"),
        ('"min"', '"max"', 'both a "min" and a "max"'),
    ],
)
def test_a_bad_goal_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"g\.toml: \[\[cases\]\] 1: .*{message}"):
        plan(tmp_path, GOAL.replace(old, new))


@pytest.mark.parametrize("name", ["c.npz", "c.mat", "c.csv"])
@pytest.mark.parametrize("content", [None, b"", b"text" * 100])
def test_a_file_that_is_no_case_is_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_case(tmp_path / name)


def test_a_swept_goal_multiplies_the_methods_and_keeps_their_identity(tmp_path):
    [single] = plan(tmp_path).runs
    runs = plan(tmp_path, GOAL.replace("eud = 50", "sweep = { eud = [50.0, 45.5] }")).runs
    assert [run.method for run in runs] == ["eud-plan [T min eud=50]", "eud-plan [T min eud=45.5]"]
    assert runs[0].spec.key == single.spec.key != runs[1].spec.key


def test_a_snapshot_depends_on_content_alone(tmp_path):
    def snapshot(matrix, **changes):
        return to_snapshot(read_case(write_npz(tmp_path / "c.npz", matrix, **changes))[0])

    first = snapshot(sparse.csr_array(DOSE))
    assert snapshot(sparse.coo_array(DOSE.astype("f4")), extra=[1]).key == first.key
    other = snapshot(sparse.csc_array(DOSE / 3), row_structure=[0, -1, 1, 0])
    assert other.key != first.key
    case = from_snapshot(other)
    assert (case.matrix.toarray() == DOSE[[0, 2, 3]] / 3).all()
    assert {name: rows.tolist() for name, rows in case.structures.items()} == {
        "T": [0, 2],
        "O": [1],
    }
    with pytest.raises(GpqError, match="damaged"):
        from_snapshot(Snapshot(key=first.key, payload=other.payload))


def test_matrad_s_own_dose_is_reproduced(shared_data):
    path = shared_data / "planning" / "matrad_toy.mat"
    case, notes = read_case(path)
    saved = io.loadmat(path, simplify_cells=True)
    cube, dose = saved["resultGUI"]["physicalDose"], case.matrix @ saved["resultGUI"]["w"]
    for _, name, _, voxels, *_ in saved["cst"]:
        expected = cube[np.unravel_index(voxels - 1, cube.shape, order="F")]
        assert dose[case.structures[name]] == pytest.approx(expected)
    assert case.gantry[case.beams].tolist() == [0] * 5 + [180] * 5
    assert "overlap" in notes[0]
    assert from_snapshot(to_snapshot(case)).matrix.shape == (1152, 10)


def test_matrad_s_structures_move_to_a_coarser_dose_grid(tmp_path):
    ct = {"y": np.arange(6.0), "x": np.arange(9.0), "z": np.arange(3.0)}
    coarse = {"y": [0.9, 4.1], "x": [1.0, 4, 7, 10], "z": [0.0, 2]}
    mask = np.zeros((6, 9, 3), bool)
    mask[3:, 3:, 2] = True
    cst = np.empty((1, 4), object)
    cst[0] = 0, "T", "TARGET", np.flatnonzero(mask.ravel(order="F")) + 1
    matrix = sparse.csc_array(np.ones((16, 1)))
    dij = {"physicalDose": matrix, "beamNum": 1, "ctGrid": ct, "doseGrid": coarse}
    pln = {"propStf": {"gantryAngles": 40, "couchAngles": 10}}
    io.savemat(tmp_path / "c.mat", {"dij": dij, "cst": cst, "pln": pln})
    case, _ = read_case(tmp_path / "c.mat")
    where = np.unravel_index(case.structures["T"], (2, 4, 2), order="F")
    assert np.transpose(where).tolist() == [[1, 1, 1], [1, 2, 1]]
    assert (case.gantry.tolist(), case.couch.tolist()) == ([40], [10])

    io.savemat(tmp_path / "c.mat", {"dij": dij, "pln": pln})
    with pytest.raises(InputError, match="no `cst`"):
        read_case(tmp_path / "c.mat")


def test_matlab_s_hdf5_format_is_refused_with_the_fix(tmp_path):
    (tmp_path / "c.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    with pytest.raises(InputError, match="'-v7'"):
        read_case(tmp_path / "c.mat")
