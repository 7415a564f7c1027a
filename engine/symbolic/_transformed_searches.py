"""Which transforms of the target are being searched."""

import math

from gpq.engine._resuming import State, restored_programs, saved_programs
from gpq.engine.expression._program import Program, run
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._transforms import (
    Transform,
    TransformedSearch,
    TransformProposer,
    transformed_rows,
)

_NOISE_WIDTH = 4.0  # root-mean-square errors


class TransformedSearches:
    """That of the logarithm under the relative loss, and those for a law."""

    def __init__(
        self,
        measurements: Measurements,
        proposer: TransformProposer,
        options: SearchOptions,
        law_options: SearchOptions,
    ) -> None:
        self._all, self._proposer, self._law_options = measurements, proposer, law_options
        self.for_laws: list[TransformedSearch] = []
        self._began_with: tuple[Program, float] | None = None
        self.logarithm = self._of_logarithm(options) if measurements.kind == "relative" else None

    @property
    def started(self) -> list[TransformedSearch]:
        return [search for search in self._searches if search.has_started]

    def start_laws(self, leader: Program, floor: float) -> list[Program]:
        """Afresh, with the rows' weights under this floor. Returns formulas that need no search."""
        self._began_with, X = (leader, floor), self._all.sample.X
        predictions = run(leader, X)
        y, roots = self._all.rows.loss.winsorised(predictions), self._proposer.roots(floor)
        residuals = (y - predictions) * (roots / roots.max())
        noise = _NOISE_WIDTH * math.hypot(*residuals) / math.sqrt(len(y))
        transforms, products = self._proposer.proposals(y, floor)
        self.for_laws = [
            TransformedSearch(rows, self._law_options, seeks_law=True)
            for transform in filter(self._is_allowed, transforms)
            if (rows := transformed_rows(transform, X, y, roots, noise))
        ]
        return products

    def state(self) -> State:
        began = self._began_with and (saved_programs(self._began_with[:1]), self._began_with[1])
        return {"began_with": began, "searches": [search.state() for search in self._searches]}

    def restore(self, state: State) -> None:
        if began := state["began_with"]:
            self.start_laws(restored_programs(began[0], self._all.sample.X.shape[1])[0], began[1])
        for search, own in zip(self._searches, state["searches"], strict=True):
            search.restore(own)

    @property
    def _searches(self) -> list[TransformedSearch]:
        return [*filter(None, [self.logarithm]), *self.for_laws]

    def _is_allowed(self, transform: Transform) -> bool:
        return self._law_options.vocabulary.allowed >= transform.operators

    def _of_logarithm(self, options: SearchOptions) -> TransformedSearch | None:
        """With the guards of the plain search, for a noisy table."""
        data, transform = self._all.data, self._proposer.logarithm()
        if not self._is_allowed(transform):
            return None
        roots = self._all.loss.linear_roots
        if not (rows := transformed_rows(transform, data.X, data.y, roots, 0.0, data.groups)):
            return None
        rows.data.evenness = data.evenness
        return TransformedSearch(rows, options, seeks_law=False)
