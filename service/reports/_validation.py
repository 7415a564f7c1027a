"""Finding the stored runs that validate a model."""

from collections.abc import Sequence
from typing import NamedTuple

from gpq.service._records import RunRow, StoredRun
from gpq.service.models._reading import features_of
from gpq.service.store._sources import methods_like
from gpq.service.store._store import Store


class Validation(NamedTuple):
    experiment: str
    rows: Sequence[RunRow]  # of the one method on the one dataset
    others: Sequence[str]  # the other methods that were tried on that dataset

    @property
    def tested(self) -> list[RunRow]:
        """The finished runs that have test rows; of a chain, its last."""
        return [r for r in self.rows if r.facts.n_test and r.iteration == self.rows[-1].iteration]


def validation_of(store: Store, run: StoredRun) -> Validation:
    """The runs with its data, algorithm and parameters, or without those, its own experiment.

    Those of the grid that the run comes from go first, and then the most.
    """
    own = [place[:3] for place in run.places]
    names = {name for name, _, _ in own}
    names |= {grid for fit, grid in store.final_fits() if fit in names}
    alike = sorted(methods_like(store, run.spec), key=lambda place: place[0] not in names)
    experiment, dataset, method = [*([] if run.spec.split else alike), *own][0]
    rows = [row for row in store.runs(experiment) if row.dataset == dataset]
    depth = len(features_of(run))
    return Validation(
        experiment,
        [row for row in rows if row.method == method and (row.iteration or 0) <= depth],
        list(dict.fromkeys(row.method for row in rows if row.method != method)),
    )
