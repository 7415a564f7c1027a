"""The search for a system: propose equations, integrate them, and go on from the best."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._courses import Courses
from gpq.engine.dynamics._equations import (
    Equations,
    merged,
    shape_of,
    structure_nats,
    terms_in,
    without,
)
from gpq.engine.dynamics._proposals import Linearisation, TermValues, likeliest
from gpq.engine.dynamics._rate_fits import RateRegression
from gpq.engine.dynamics._sensitivities import Segments, derivatives
from gpq.engine.dynamics._shooting import Shooting, SystemFit, noise_around
from gpq.engine.dynamics._simplifying import simpler_systems
from gpq.engine.dynamics._smoothing import Path, smoothed
from gpq.engine.dynamics._terms import Term
from gpq.engine.symbolic._law_prior import Prior
import os

_SHORT, _LENGTHENING = 8, 4  # times in a segment, from which even poor constants converge
_CHAOTIC = 30.0  # a growth of errors at which one start may not serve a whole trajectory
_MEMORIES = 4, 30  # intervals, over which the first proposals integrate
_FIRST, _PROPOSALS, _REFITTED, _FROM_RATES = 6, 12, 120, 5
_FIRST_ITERATIONS, _ITERATIONS = 6, 12
_CONTENDERS, _CONTENDER_NATS = 8, 30.0
_STALL = int(os.environ.get("STALL", 4))
_EARLY_ROUNDS = 2
_EFFORTS = 1, 4
_NOISE_LIKE = 0.5  # a share of independent residuals at which a system's path is the better smoother


class Ranking:
    """The systems that were fitted on one division of the trajectories into segments."""

    def __init__(self, segments: Segments, budget: Budget) -> None:
        self.segments, self.budget = segments, budget
        self.fits: dict[frozenset[object], SystemFit] = {}
        self._tried: dict[frozenset[object], float] = {}  # and the misfit of their origin
        self._simplified: set[frozenset[object]] = set()
        self._closest: SystemFit | None = None

    @property
    def share(self) -> float:
        """Of the residuals, that count as independent."""
        return self._closest.noise.share if self._closest else 1.0

    def nats(self, fit: SystemFit) -> float:
        return fit.nats(self.share)

    def ranked(self) -> list[SystemFit]:
        return sorted(self.fits.values(), key=self.nats)

    @property
    def best(self) -> SystemFit:
        return min(self.fits.values(), key=self.nats)

    def keep(self, fit: SystemFit | None) -> SystemFit | None:
        """Returns the best fit of its equations."""
        if fit is None or not math.isfinite(fit.nats(1)):
            return None
        if not self._closest or fit.noise.misfit < self._closest.noise.misfit:
            self._closest = fit
        shape = shape_of(fit.equations)
        self.fits[shape] = min(self.fits.get(shape, fit), fit, key=self.nats)
        return self.fits[shape]

    def refit(self, fit: SystemFit) -> SystemFit | None:
        """On these segments, and under its own noise."""
        return self.keep(self._under(fit).fit(fit.equations, fit.states))

    def best_near(self, origin: SystemFit, systems: Iterable[Equations]) -> SystemFit:
        """Of the origin and these systems, which are fitted from its starts and under its noise."""
        shooting, found = self._under(origin), [origin]
        loss = shooting.loss(origin.states)
        for equations in map(merged, systems):
            shape = shape_of(equations)
            # A fit may have stuck in a local optimum, which a much closer origin avoids.
            gain = self.share * (self._tried.get(shape, math.inf) - origin.noise.misfit)
            if gain > _CONTENDER_NATS and not self.budget.is_spent():
                self._tried[shape] = origin.noise.misfit
                spare = structure_nats(origin.equations) - structure_nats(equations)
                hopeless = loss + (spare + _CONTENDER_NATS) / self.share
                self.keep(shooting.fit(equations, origin.states, _ITERATIONS, hopeless))
            found += [self.fits[shape]] if shape in self.fits else []
        return min(found, key=self.nats)

    def simplify(self) -> None:
        """Ties, rounds and drops the constants of the contenders, while that pays."""
        for fit in self.contenders():
            while (shape := shape_of(fit.equations)) not in self._simplified:
                self._simplified.add(shape)
                for equations in simpler_systems(fit)[:3]:
                    if (simpler := self.best_near(fit, [equations])) is not fit:
                        fit = simpler
                        break

    def contenders(self) -> list[SystemFit]:
        """The best of each set of terms, if it is near the best of all."""
        ranked = self.ranked()
        near = (fit for fit in ranked if self.nats(fit) < self.nats(ranked[0]) + _CONTENDER_NATS)
        return distinct(near)[:_CONTENDERS]

    def _under(self, fit: SystemFit) -> Shooting:
        return Shooting(self.segments, fit.noise.roots, self.budget)


def distinct(fits: Iterable[SystemFit]) -> list[SystemFit]:
    """The first of those that have the same terms."""
    firsts: dict[frozenset[object], SystemFit] = {}
    for fit in fits:
        firsts.setdefault(terms_in(fit.equations), fit)
    return list(firsts.values())


@dataclass
class SystemSearch:
    courses: Courses
    path: Path  # through the measurements
    families: list[Sequence[Term]]
    budget: Budget
    prior: Prior | None = None  # with one, the search for laws adds terms
    seed: int = 0
    _expanded: set[object] = field(default_factory=set)

    def run(self) -> Ranking:
        """Segments grow to whole trajectories, unless the system is too sensitive to its start."""
        ranking = self._first_ranking()
        while not ranking.segments.is_whole:
            longer = Ranking(ranking.segments.longer(_LENGTHENING), self.budget)
            if not self._carries_over(ranking, longer):
                self._improve(ranking, 1, _EARLY_ROUNDS)
                if not self._carries_over(ranking, longer) and _is_chaotic(ranking.best, longer):
                    break
            ranking = longer
        self._improve(ranking, 1, _EARLY_ROUNDS)
        for effort in _EFFORTS:
            best = ranking.best
            if self.prior and not best.is_exact and (effort == 1 or best.noise.share < _NOISE_LIKE):
                self._search_laws(ranking, self.prior, effort)
                self._improve(ranking, 1, _EARLY_ROUNDS)
        self._improve(ranking, _STALL)
        ranking.refit(ranking.best)
        return ranking

    def _first_ranking(self) -> Ranking:
        courses, ranking = self.courses, Ranking(Segments(self.courses, _SHORT), self.budget)
        roots = noise_around(courses, self.path.states[courses.grid.points], 0).roots
        # The smoother's residuals show how the noise varies, but not how well a system will fit.
        typical = np.nanmedian(np.where(roots > 0, roots, np.nan), axis=0)
        roots = np.minimum(roots / typical, 10) / (0.01 * courses.scales)
        shooting, whole = Shooting(ranking.segments, roots, self.budget), Segments(courses)
        ranking.keep(shooting.fit((), self.path.states))
        interval = courses.grid.lengths.sum() / (~courses.is_first).sum()
        paths, tried = [self.path], set()
        if self.path.is_doubtful:
            paths.append(smoothed(courses, interpolates=True))
        for path in paths:
            library = self._library if path is self.path else self._values_on(path, ())
            for memory in _MEMORIES:
                around = Linearisation(whole, path, roots, library, self.budget, forgetting=1 / (memory * interval))
                each = [self._for_one(around, path, *entry) for entry in enumerate(courses.n_measured)]
                n_rows = courses.n_measured.sum()
                systems = _combined([own[0] for own in each]) + _combined([own[1] for own in each])
                systems += likeliest(around.for_all(n_rows), n_rows, _FIRST // 2)
                for equations in map(merged, systems):
                    if shape_of(equations) not in tried:
                        tried.add(shape_of(equations))
                        ranking.keep(shooting.fit(equations, path.states, _FIRST_ITERATIONS))
                    if self.budget.is_spent() and len(ranking.fits) > 1:
                        return ranking
        return ranking

    def _carries_over(self, ranking: Ranking, longer: Ranking) -> bool:
        """Fits the best systems on the longer segments. Whether they describe the courses as well."""
        ranked = distinct(ranking.ranked())
        closest = min(ranked, key=lambda fit: fit.nats(1))
        for fit in dict.fromkeys([*ranked[: _CONTENDERS // 2], closest]):
            if not (longer.fits and self.budget.is_spent()):
                longer.refit(fit)
        if not longer.fits:
            longer.keep(Shooting(longer.segments, closest.noise.roots, self.budget).fit((), closest.states))
        return longer.best.nats(ranking.share) <= ranking.nats(ranking.best)

    def _improve(self, ranking: Ranking, patience: int, rounds: float = math.inf) -> None:
        """Until so many systems in a row have led to no better terms."""
        stalled = 0
        while stalled < patience and rounds and not self.budget.is_spent():
            rounds -= 1
            ranking.simplify()
            before = terms_in(ranking.best.equations)
            keys = (((f.segments.length, terms_in(f.equations)), f) for f in ranking.ranked())
            key, origin = next(((k, f) for k, f in keys if k not in self._expanded), (None, None))
            if origin is None or (stalled and ranking.best.is_exact and stalled > 1):
                break
            self._expanded.add(key)
            self._expand(ranking, ranking.refit(origin) or origin)
            self.budget.generations += ranking.segments.is_whole
            ranking.simplify()
            stalled = stalled + 1 if terms_in(ranking.best.equations) == before else 0

    def _expand(self, ranking: Ranking, origin: SystemFit) -> None:
        courses, best = self.courses, origin
        n_rows = courses.n_measured.sum() * max(ranking.share, 0.3)
        paths = [self._path_of(origin), *[self.path] * (origin.noise.share < _NOISE_LIKE)]
        for path in paths:
            library = self._values_on(path, origin.equations)
            around = Linearisation(
                ranking.segments, path, origin.noise.roots, library, self.budget, origin.equations
            )
            by_rates = []
            for state in range(courses.n_states):
                if self.budget.is_spent():
                    return
                integral, refitted = self._for_one(around, path, state, n_rows)
                by_rates.append(refitted[:2])
                others = without(best.equations, state)
                best = ranking.best_near(best, (others + own for own in integral + refitted))
            if courses.n_states > 1:
                systems = likeliest(around.for_all(n_rows), n_rows, _PROPOSALS)
                best = ranking.best_near(best, systems + _combined(by_rates))

    def _for_one(
        self, around: Linearisation, path: Path, state: int, n_rows: float
    ) -> tuple[list[Equations], list[Equations]]:
        """Equations for one state, by the integral form, and by its rates."""
        proposals = around.for_one(state, n_rows)
        refitted = self._rates(path, state).refitted(likeliest(proposals, n_rows, _REFITTED))
        return likeliest(proposals, n_rows, _PROPOSALS), likeliest(refitted, n_rows, _FROM_RATES)

    def _search_laws(self, ranking: Ranking, prior: Prior, effort: int) -> None:
        best = ranking.best
        path = self._path_of(best) if best.noise.share >= _NOISE_LIKE else self.path
        shapes = {family[0].shape for family in self.families}
        misses = np.median(np.abs(self.path.rates - derivatives(best.layout.programs, self.path.states, self.courses.grid)[0]), axis=0) / np.abs(self.path.rates).mean(axis=0).clip(1e-300)
        for state in np.flatnonzero(misses >= misses.max() / 30).tolist():
            n_rows = self.courses.n_measured[state]
            proposals = self._rates(path, state).searched(prior, effort, self.seed + effort)
            found = likeliest(proposals, n_rows, 2 * _FROM_RATES)
            others = without(best.equations, state)
            best = ranking.best_near(best, (others + own for own in found))
            terms = {flux.term.shape: flux.term for fluxes in found for flux in fluxes}
            self.families += [[term] for shape, term in terms.items() if shape not in shapes]
            shapes |= terms.keys()
        self._expanded.discard((ranking.segments.length, terms_in(ranking.best.equations)))

    @cached_property
    def _library(self) -> TermValues:
        return self._values_on(self.path, ())

    def _values_on(self, path: Path, equations: Equations) -> TermValues:
        """A term of the equations comes first in its family, with the constants that were fitted."""
        own = {flux.term.shape: [flux.term] for flux in equations}
        rest = []
        for family in sorted(self.families, key=lambda family: family[0].nats):
            if family[0].shape in own:
                own[family[0].shape] += family
            else:
                rest.append(family)
        library = TermValues.of([*own.values(), *rest], self._columns(path))
        self.budget.count(len(library.terms) // 60)
        return library

    def _columns(self, path: Path) -> np.ndarray:
        return np.asfortranarray(np.c_[path.states, self.courses.grid.inputs])

    def _path_of(self, fit: SystemFit) -> Path:
        return Path(fit.states, derivatives(fit.layout.programs, fit.states, self.courses.grid)[0])

    def _rates(self, path: Path, state: int) -> RateRegression:
        courses = self.courses
        is_inner = ~courses.is_first & ~np.roll(courses.is_first, -1) | (len(courses.times) < 30 * len(courses.slices))
        points = courses.grid.points[is_inner & (courses.counts[:, state] > 0)]
        shares = tuple(int(other == state) for other in range(courses.n_states))
        return RateRegression(self._columns(path)[points], path.rates[points, state], shares, self.budget)


def _combined(each: Sequence[Sequence[Equations]]) -> list[Equations]:
    """The system of every state's first equation, that of their second ones, and so on."""
    ranks = range(min(max(map(len, each)), _FIRST))
    return [tuple(f for own in each if own for f in own[min(k, len(own) - 1)]) for k in ranks]


def _is_chaotic(fit: SystemFit, longer: Ranking) -> bool:
    """Whether it explains all but noise on its segments, and magnifies errors over longer ones."""
    is_complete = fit.noise.share >= _NOISE_LIKE or fit.is_exact
    return is_complete and longer.segments.growth(fit.layout.programs, fit.states) > _CHAOTIC
