"""A search for the formula of least squared error."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._losses import Squared
from gpq.engine._scores import standardise
from gpq.engine.expression._program import Column, Program, run
from gpq.engine.symbolic._finishing import Finisher
from gpq.engine.symbolic._merit import EXACT
from gpq.engine.symbolic._objective import Brief, Objective, spread_out
from gpq.engine.symbolic._plain_terms import PlainTerms
from gpq.engine.symbolic._search import Search
from gpq.engine.symbolic._shrinkage import fitted, shrunk
from gpq.engine.symbolic._sums import MAX_TERMS, SMALLEST_TERM, plain_sum
from gpq.engine.symbolic._terms import Tidier, printable_terms
from gpq.engine.symbolic._workspace import draw_sample

_PRECISE = 1e-6  # an error so small that no weak column can matter


class SquaredErrorObjective(Objective[FrontPoint]):
    def __init__(
        self,
        data: TrainingSet,
        brief: Brief,
        guesses: Sequence[Sequence[Program]] = (),
        *,
        starts_plain: bool = True,
    ) -> None:
        self._data, self._brief = data, brief
        self._sample = sample = draw_sample(data, brief.settings, brief.rng)
        self.domain = sample.safe_ranges
        self._finisher = Finisher(data, sample, brief.settings, brief.budget)
        self._tidier = Tidier(sample.X, self.domain, brief.functions)
        self._plain = PlainTerms(sample.X, brief.settings, sample.weights)
        target = standardise(sample.y, sample.weights).values
        self._loss = Squared(target, sample.weights * sample.effective_rows)
        start = self._plain_model() if starts_plain else None
        self.search = Search(sample, brief, start, guesses=guesses)

    def advance(self) -> float:
        self.search.advance()
        return float(1 - self.search.archive["error"].min())

    def error(self) -> float:
        error = float(self.search.archive["error"][self.search.chosen_size()])
        return 0.0 if error <= EXACT else error * self._data.z.spread * self._data.z.spread

    def seconds_to_finish(self) -> float:
        return self._finisher.seconds_needed(self.search.improving_sizes())

    def finish(self) -> tuple[list[FrontPoint], FrontPoint]:
        """Short of time on a large table, the front is thinned."""
        archive, has_time = self.search.archive, self._finisher.timer()
        best = archive[self.search.chosen_size()]
        terms = self._rounded_out(best) if self._shows_signal(best) else []
        chosen = self._point(self._tidier(terms, is_chosen=True), best)
        points = [chosen]
        sizes = self.search.improving_sizes().tolist()
        for size in spread_out(sizes, chosen.size, self._brief.budget, has_time):
            terms = self._tidier(self._terms(archive[size]), is_chosen=False)
            point = self._point(terms, archive[size])
            # A formula that fits better in no more nodes lost for its risk, and stays out.
            if point.size > chosen.size or point.train_r2 < chosen.train_r2:
                points.append(point)
        front = self._data.front(points)
        if self._brief.knowledge.required:
            front = front[1:]  # the constant lacks the columns, even where they add nothing
            front = [chosen] * (not front or front[0].size > chosen.size) + front
        return front, [point for point in front if point.size <= chosen.size][-1]

    def draft(self, size: int) -> Program:
        """The archive's model of this size, with its weights but not yet tidied."""
        model = self.search.archive[size]
        return self._finisher.program(self._terms(model), float(model["description"]))

    def _plain_model(self) -> np.ndarray:
        nothing, n_rows = self._plain.columns([]), self._sample.effective_rows
        room = min((self._brief.max_size - 1) // SMALLEST_TERM, MAX_TERMS, int(n_rows / 2))
        constant = fitted(self._loss, nothing, 1.0, None)
        return plain_sum(self._plain.additions(self._loss, nothing, constant, None, room))

    def _point(self, terms: Sequence[Program], model: np.ndarray) -> FrontPoint:
        fit = partial(self._finisher.program, description=float(model["description"]))
        brief = self._brief
        return self._data.scored(brief.knowledge.honouring(terms, fit, brief.max_size))

    def _shows_signal(self, model: np.ndarray) -> bool:
        unspent = self.search.effective_rows - 1 - model["freedom"]
        gain = -unspent / 2 * math.log(max(float(model["error"]), EXACT))
        needed = self._brief.settings.needed_gain(model, self._sample.X.shape[1], 1)
        return gain > needed or self._plain.show_signal(self._loss)

    def _rounded_out(self, model: np.ndarray) -> list[Program]:
        """The model's terms, with the weak columns that are worth their room."""
        terms, n_rows = self._terms(model), self._sample.effective_rows
        if model["error"] < _PRECISE:
            return terms
        loss = self._loss.discounted(
            model["error"] * n_rows / max(n_rows - 1 - model["freedom"], 1)
        )
        outputs = [standardise(run(t, self._sample.X), self._sample.weights).values for t in terms]
        columns = np.array(outputs).reshape(len(terms), len(loss.y)).T
        estimate, precision = shrunk(loss, columns, 1.0, None, EXACT)
        room = (self._brief.max_size - int(model["size"])) // SMALLEST_TERM
        added = self._plain.additions(loss, columns, estimate, precision if terms else None, room)
        columns = np.column_stack([columns, self._plain.columns(added)])
        terms += [(Column(position),) for position in added]
        kept = self._plain.worth_keeping(
            loss, *shrunk(loss, columns, precision, None, EXACT, self._brief.settings.ridge_share)
        )
        return [terms[place] for place in kept]

    def _terms(self, model: np.ndarray) -> list[Program]:
        return printable_terms(model, self._brief.functions)
