"""The search for a system: propose equations, integrate them, and go on from the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._courses import Courses
from gpq.engine.dynamics._criterion import SystemFit, noise_around
from gpq.engine.dynamics._equations import Equations, merged, shape_of, terms_in, without
from gpq.engine.dynamics._proposals import Linearisation, TermValues, likeliest
from gpq.engine.dynamics._ranking import Ranking
from gpq.engine.dynamics._rate_fits import RateRegression
from gpq.engine.dynamics._sensitivities import Segments, derivatives
from gpq.engine.dynamics._shooting import Shooting
from gpq.engine.dynamics._smoothing import Path, interpolated, joined, smoothed
from gpq.engine.dynamics._terms import Term
from gpq.engine.symbolic._law_prior import Prior

_SHORT = 8  # times in a segment, from which even poor constants converge
_RESTARTED, _FINALISTS = 16, 4  # on all rows: the first segments, in times of the sample; systems
_MEMORIES = 4, 30  # intervals, over which the first proposals integrate
_FIRST, _FIRST_ITERATIONS = 6, 6  # systems of each kind of first proposal, and their iterations
_PROPOSALS, _REFITTED, _FROM_RATES = 12, 12, 5  # for one equation; the second of each size
_EARLY_ROUNDS = 2  # before the search for laws, as more would only patch up a missing term
_EFFORTS = 1, 4  # of the search for laws. The second is spent only if a signal is left
_PATIENCE = 6  # systems in a row. From 4 to 10, recovery rose by 1.5% and the time by half
_LEAST_SHARE = 0.3  # of the rows, by which proposals are ranked however poor their origin
_NEARLY_RIGHT = 30  # an equation whose rates miss so many times less than the worst is not searched


@dataclass
class SystemSearch:
    courses: Courses
    path: Path  # through the measurements
    families: list[Sequence[Term]]
    budget: Budget
    prior: Prior | None  # with one, the search for laws adds terms
    seed: int
    _expanded: set[object] = field(default_factory=set)

    def run(self) -> Ranking:
        ranking = self._first_ranking().lengthened(self._improve)
        self._improve(ranking)
        for effort in _EFFORTS:
            best = ranking.best
            if self.prior and not (best.is_exact if effort == 1 else best.leaves_noise):
                self._search_laws(ranking, self.prior, effort)
                self._improve(ranking)
        self._improve(ranking, _PATIENCE, math.inf)
        ranking.finish()
        return ranking

    def _first_ranking(self) -> Ranking:
        courses, budget = self.courses, self.budget
        length = int(np.clip(len(courses.times) / len(courses.slices) // 3, _SHORT // 2, _SHORT))
        ranking, whole = Ranking(Segments(courses, length), budget), Segments(courses)
        roots = _first_roots(courses, self.path)
        shooting, tried = Shooting(ranking.segments, roots, budget), set()
        ranking.keep(shooting.fit((), self.path.states))
        interval = courses.grid.lengths.sum() / (~courses.is_first).sum()
        paths = (
            [self.path, smoothed(courses, interpolated)] if self.path.is_doubtful else [self.path]
        )
        for path in paths:
            library = self._library(path, (), is_tuned=True)
            for memory in _MEMORIES:
                around = Linearisation(
                    whole, path, roots, library, budget, forgetting=1 / (memory * interval)
                )
                each = [
                    self._for_one(around, path, *entry) for entry in enumerate(courses.n_measured)
                ]
                systems = _combined([own[0] for own in each]) + _combined([own[1] for own in each])
                n_rows = courses.n_measured.sum()
                systems += likeliest(around.for_all(n_rows), n_rows, _FIRST)
                for equations in map(merged, systems):
                    if shape_of(equations) not in tried:
                        tried.add(shape_of(equations))
                        ranking.keep(shooting.fit(equations, path.states, _FIRST_ITERATIONS))
                    if budget.is_spent() and len(ranking.fits) > 1:
                        return ranking
        return ranking

    def _improve(self, ranking: Ranking, patience: int = 1, rounds: float = _EARLY_ROUNDS) -> None:
        """Until so many systems in a row have led to no better terms."""
        stalled = 0
        ranking.simplify(ranking.contenders())
        while stalled < patience and rounds and not self.budget.is_spent():
            before = terms_in(ranking.best.equations)
            origin = next(
                (fit for fit in ranking.ranked() if _key(fit) not in self._expanded), None
            )
            if origin is None or (stalled and ranking.best.is_exact):
                break
            self._expanded.add(_key(origin))
            self._expand(ranking, ranking.refit(origin) or origin)
            ranking.simplify(ranking.contenders())
            self.budget.generations += 1
            stalled = stalled + 1 if terms_in(ranking.best.equations) == before else 0
            rounds -= 1

    def _expand(self, ranking: Ranking, origin: SystemFit) -> None:
        """One equation after the other, and then all at once."""
        courses, best = self.courses, origin
        n_rows = courses.n_measured.sum() * max(ranking.noise.share, _LEAST_SHARE)
        for path in [Path(origin.states, origin.rates), *[self.path] * (not origin.leaves_noise)]:
            is_tuned, by_rates = origin.is_exact or not origin.leaves_noise, []
            library = self._library(path, origin.equations, is_tuned)
            around = Linearisation(
                ranking.segments, path, origin.noise.roots, library, self.budget, origin.equations
            )
            for state in range(courses.n_states):
                if self.budget.is_spent():
                    return
                integral, refitted = self._for_one(around, path, state, n_rows)
                by_rates.append(refitted[:2])
                others = without(best.equations, state)
                best = ranking.best_near(best, (others + own for own in integral + refitted))
            if courses.n_states > 1 and not self.budget.is_spent():
                systems = likeliest(around.for_all(n_rows), n_rows, _PROPOSALS)
                best = ranking.best_near(best, systems + _combined(by_rates))

    def _for_one(
        self, around: Linearisation, path: Path, state: int, n_rows: float
    ) -> tuple[list[Equations], list[Equations]]:
        """Equations for one state, by the integral form, and by its rates."""
        proposals = around.for_one(state, n_rows)
        rates = RateRegression(self.courses, path, state, self.budget)
        by_size = groupby(sorted(proposals, key=lambda p: len(p.fluxes)), lambda p: len(p.fluxes))
        refitted = rates.refitted(
            e for _, same in by_size for e in likeliest([*same], n_rows, _REFITTED)
        )
        return likeliest(proposals, n_rows, _PROPOSALS), likeliest(refitted, n_rows, _FROM_RATES)

    def _search_laws(self, ranking: Ranking, prior: Prior, effort: int) -> None:
        courses, best = self.courses, ranking.best
        # A system that leaves only noise is the better smoother.
        path = Path(best.states, best.rates) if best.leaves_noise else self.path
        rates = derivatives(best.layout.programs, self.path.states, courses.grid)[0]
        misses = np.median(np.abs(rates - self.path.rates), axis=0) / courses.scales
        shapes = {family[0].shape for family in self.families}
        for state in np.flatnonzero(~(misses < misses.max() / _NEARLY_RIGHT)).tolist():
            regression = RateRegression(courses, path, state, self.budget)
            proposals = regression.searched(prior, effort, self.seed + effort)
            found = likeliest(proposals, courses.n_measured[state], 2 * _FROM_RATES)
            others = without(best.equations, state)
            best = ranking.best_near(best, (others + own for own in found))
            terms = {flux.term.shape: flux.term for fluxes in found for flux in fluxes}
            self.families += [[term] for shape, term in terms.items() if shape not in shapes]
            shapes |= terms.keys()
        self._expanded.discard(_key(ranking.best))

    def _library(self, path: Path, equations: Equations, is_tuned: bool) -> TermValues:
        """The terms of the equations come first, and lend their constants to those akin.

        If `is_tuned`, the rate laws that best suit each rate get fitted constants too.
        """
        families = sorted(self.families, key=lambda family: family[0].nats)
        fitted = [*(present := {flux.term.shape: flux.term for flux in equations}).values()]
        for state in range(self.courses.n_states) if is_tuned else ():
            own = [flux.term for flux in equations if flux.shares[state]]
            fitted += RateRegression(self.courses, path, state, self.budget).tuned(families, own)
        members = {shape: [term] for shape, term in present.items()}
        for first, *rest in families:
            akin = [first.at(term.values) for term in fitted if first.kin and term.kin == first.kin]
            members.setdefault(first.shape, []).extend([*akin, first, *rest])
        columns = np.asfortranarray(np.c_[path.states, self.courses.grid.inputs])
        return TermValues.of(list(members.values()), columns, self.budget)


def on_all_rows(courses: Courses, sampled: Ranking) -> Ranking:
    """The contenders of a search on some of the rows, fitted to all."""
    sample, path = sampled.segments.courses, smoothed(courses, joined)
    interval = sample.grid.lengths.sum() / len(sample.times)
    length = _RESTARTED * interval * len(courses.times) / courses.grid.lengths.sum()
    ranking = Ranking(Segments(courses, max(round(length), _SHORT)), sampled.budget)
    shooting = Shooting(ranking.segments, _first_roots(courses, path), sampled.budget)
    for equations in [*(fit.equations for fit in sampled.contenders()[:_FINALISTS]), ()]:
        if ranking.fits and (sampled.budget.out_of_time() or not equations):
            break
        if fit := shooting.fit(equations, path.states, _FIRST_ITERATIONS):
            ranking.refit(fit)
    return ranking.lengthened()


def _first_roots(courses: Courses, path: Path) -> np.ndarray:
    """A smoother's residuals show how the noise varies, but not how well a system will fit."""
    roots = noise_around(courses, path.states).roots
    typical = np.nanmedian(np.where(roots > 0, roots, np.nan), axis=0)
    return np.minimum(roots / typical, 10) / (0.01 * courses.scales)


def _key(fit: SystemFit) -> object:
    return fit.segments.length, terms_in(fit.equations)


def _combined(each: Sequence[Sequence[Equations]]) -> list[Equations]:
    """The system of every state's first equation, that of their second ones, and so on."""
    ranks = range(min(max(map(len, each)), _FIRST))
    return [tuple(f for own in each if own for f in own[min(k, len(own) - 1)]) for k in ranks]
