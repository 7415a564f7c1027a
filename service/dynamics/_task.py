"""The steps that `task = "dynamics"` brings, and its starter grid."""

import numpy as np

from gpq.service._own_tasks import OwnTask
from gpq.service.dynamics import _applying, _equations, _exports, _report
from gpq.service.dynamics._reading import load_courses
from gpq.service.dynamics._system import ROW_VALUES, StoredSystem
from gpq.service.dynamics._validation import USUAL_SPLITS, plan_splits
from gpq.service.reports._analysis import UnscoredPart
from gpq.service.study._dataset import Dataset

_END = "test_fraction = 0.3    # the end of the trajectory is left out, and then simulated"
_FOLDS = """validation = "k-fold"    # whole trajectories are left out, and then simulated
folds = {}"""
_METHODS = """
[[methods]]
name = "Formula"
algorithm = "symbolic"
# max_seconds = 60    # more time than the default few seconds for each state finds better systems

[[methods]]
name = "Polynomial"
algorithm = "polynomial"    # the plain model, which a formula has to beat
"""


def _starter(dataset: Dataset) -> tuple[str, str]:
    count = len(np.unique(np.asarray(dataset.groups)))
    return _FOLDS.format(min(count, USUAL_SPLITS)) if count > 1 else _END, _METHODS


DYNAMICS = OwnTask(
    load=load_courses,
    plan=plan_splits,
    starter=_starter,
    report=UnscoredPart(
        _report.report_blocks,
        key="dynamics",
        records=_report.report_records,
        estimates=_report.report_estimates,
    ),
    run_blocks=_report.run_blocks,
    run_record=_equations.run_record,
    model=_applying.load_system,
    predict=_applying.simulate_file,
    predictions=_applying.stored_simulations,
    exports={"python": _exports.to_python, "r": _exports.to_r},
    check_model=lambda data: StoredSystem.from_json(data).encoding,
    row_values=ROW_VALUES,
)
