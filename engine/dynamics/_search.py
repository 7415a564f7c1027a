"""The search for a system: propose equations, integrate them, and go on from the best."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._courses import Courses
from gpq.engine.dynamics._equations import Equations, Flux, shape_of, structure_nats
from gpq.engine.dynamics._proposals import Linearisation
from gpq.engine.dynamics._sensitivities import Segments, derivatives
from gpq.engine.dynamics._shooting import Shooting, SystemFit, noise_around
from gpq.engine.dynamics._smoothing import Path, smoothed
from gpq.engine.dynamics._terms import Term

_SHORT = 8  # times in a segment, from which even poor constants converge
_CHAOTIC = 300.0  # a growth of errors at which one start cannot be fitted to a whole trajectory
_PROPOSALS = 15
_CONTENDER_NATS = 12.0
_STALL = 4


class SystemSearch:
    def __init__(self, courses: Courses, budget: Budget) -> None:
        self.courses, self.budget, self.path = courses, budget, smoothed(courses)
        self.whole = Segments(courses)
        self.fits: dict[frozenset[object], SystemFit] = {}
        self._tried: dict[frozenset[object], int] = {}
        self._expanded: set[frozenset[object]] = set()
        self._tidied: set[frozenset[object]] = set()
        self._roots = self._first_roots()

    def _first_roots(self) -> np.ndarray:
        courses = self.courses
        fitted = self.path.states[courses.grid.points]
        roots = noise_around(courses, fitted, 0).roots
        typical = np.nanmedian(np.where(roots > 0, roots, np.nan), axis=0)
        return np.minimum(roots / typical, 10) / courses.scales * 100

    @property
    def share(self) -> float:
        return min(self.fits.values(), key=lambda fit: fit.noise.misfit).noise.share

    def ranked(self) -> list[SystemFit]:
        share = self.share
        return sorted(self.fits.values(), key=lambda fit: fit.nats(share))

    def run(self, families: list[list[Term]], more: Callable[[], list[list[Term]]]) -> None:
        self.families = families
        self._keep(Shooting(self.whole, self._roots, self.budget).fit((), self.path.states))
        self._begin()
        stalled = 0
        while stalled < _STALL and not self.budget.is_spent():
            self._tidy()
            best = self.ranked()[0]
            origin = next(
                (f for f in self.ranked() if self._key(f) not in self._expanded and f.equations),
                None,
            )
            if origin is None:
                break
            self._expanded.add(self._key(origin))
            self._expand(origin)
            self.budget.generations += 1
            stalled = stalled + 1 if self._key(self.ranked()[0]) == self._key(best) else 0
        self._tidy()

    def _key(self, fit: SystemFit) -> frozenset[object]:
        return frozenset((f.term.shape, i) for f in fit.equations for i in np.flatnonzero(f.shares))

    def _keep(self, fit: SystemFit | None) -> None:
        if fit and math.isfinite(fit.nats(1)):
            old = self.fits.get(shape := shape_of(fit.equations))
            if old is None or fit.nats(self.share) < old.nats(self.share):
                self.fits[shape] = fit

    def _begin(self) -> None:
        courses, n_states = self.courses, self.courses.n_states
        interval = courses.grid.lengths.sum() / max((~courses.is_first).sum(), 1)
        short = Shooting(Segments(courses, _SHORT), self._roots, self.budget)
        candidates: dict[frozenset[object], Equations] = {}
        for memory in 4, 30:
            around = Linearisation(
                self.whole,
                self.path,
                self._roots,
                self.families,
                1 / (memory * interval),
                self.budget,
            )
            lists = [around.proposals(i, courses.n_measured[i], 8) for i in range(n_states)]
            for k in range(8):
                equations = _shared(
                    tuple(f for own in lists if own for f in own[min(k, len(own) - 1)].fluxes)
                )
                candidates.setdefault(shape_of(equations), equations)
        fits = [short.fit(e, self.path.states, 6) for e in candidates.values()]
        fits = [fit for fit in fits if fit]
        for share in (1, 0.1):
            for fit in sorted(fits, key=lambda fit: fit.nats(share))[:4]:
                if shape_of(fit.equations) not in self.fits:
                    self._keep(self._joined(fit))

    def _joined(self, fit: SystemFit) -> SystemFit | None:
        """On whole trajectories, unless the system is chaotic."""
        while not fit.segments.is_whole:
            segments = Segments(self.courses, 4 * (fit.segments.length or 0))
            longer = Shooting(segments, fit.noise.roots, self.budget).fit(fit.equations, fit.states)
            if longer is None:
                return fit
            if longer.growth > _CHAOTIC and longer.nats(fit.noise.share) > fit.nats(
                fit.noise.share
            ):
                return fit
            fit = longer
        return fit

    def _expand(self, origin: SystemFit) -> None:
        courses = self.courses
        for state in range(courses.n_states):
            shooting = Shooting(origin.segments, origin.noise.roots, self.budget)
            self._keep(shooting.fit(origin.equations, origin.states))
            origin = self.fits[shape_of(origin.equations)]
            shooting = Shooting(origin.segments, origin.noise.roots, self.budget)
            rates = derivatives(origin.layout.programs, origin.states, courses.grid)[0]
            paths = [Path(origin.states, rates)]
            if origin.noise.share < 0.5:
                paths.append(self.path)
            found = [origin]
            for path in paths:
                try:
                    around = Linearisation(
                        origin.segments,
                        path,
                        origin.noise.roots,
                        self.families,
                        origin.equations,
                        self.budget,
                    )
                    proposals = around.proposals(
                        state, courses.n_measured.sum() * max(self.share, 0.3), _PROPOSALS
                    )
                except np.linalg.LinAlgError:
                    continue
                for proposal in proposals:
                    if self.budget.is_spent():
                        return
                    equations = _shared((*_without(origin.equations, state), *proposal.fluxes))
                    shape = shape_of(equations)
                    if shape in self.fits or self._tried.get(shape, 0) >= 2:
                        continue
                    self._tried[shape] = self._tried.get(shape, 0) + 1
                    spare = structure_nats(origin.equations) - structure_nats(equations) + 30
                    fit = shooting.fit(
                        equations,
                        origin.states,
                        12,
                        shooting.loss(origin.states) + spare / self.share,
                    )
                    if (
                        fit
                        and not fit.segments.is_whole
                        and fit.nats(self.share) < origin.nats(self.share) + _CONTENDER_NATS
                    ):
                        fit = self._joined(fit)
                    self._keep(fit)
                    if shape in self.fits:
                        found.append(self.fits[shape])
            share = self.share
            origin = min(found, key=lambda fit: fit.nats(share))

    def _tidy(self) -> None:
        """Ties and rounds the constants of the contenders."""
        share, ranked = self.share, self.ranked()
        for fit in ranked[:12]:
            if fit.nats(share) > ranked[0].nats(share) + _CONTENDER_NATS + 4 * len(fit.equations):
                continue
            while (shape := shape_of(fit.equations)) not in self._tidied:
                self._tidied.add(shape)
                shooting = Shooting(fit.segments, fit.noise.roots, self.budget)
                for _, equations in sorted(_simpler(fit), key=lambda e: e[0])[:3]:
                    simpler = self.fits.get(shape_of(equations)) or shooting.fit(
                        equations, fit.states, 10
                    )
                    self._keep(simpler)
                    if simpler and simpler.nats(share) < fit.nats(share):
                        fit = simpler
                        break


def _without(equations: Equations, state: int) -> Equations:
    rest = []
    for flux in equations:
        shares = tuple(share * (i != state) for i, share in enumerate(flux.shares))
        if first := next(filter(None, shares), 0):
            if sum(map(bool, shares)) == 1:
                flux, shares = (
                    flux._replace(weight=flux.weight * first),
                    tuple(s // first for s in shares),
                )
            elif first < 0:
                flux, shares = flux._replace(weight=-flux.weight), tuple(-s for s in shares)
            rest.append(flux._replace(shares=shares))
    return tuple(rest)


def _shared(equations: Equations) -> Equations:
    return equations


def _simpler(fit: SystemFit) -> Iterator[tuple[float, Equations]]:
    """With one constant less, each with the standard errors by which it moves."""
    layout, covariance = fit.layout, fit.covariance
    values, n = layout.values, len(layout.values)

    def moved(contrast: np.ndarray, to: float) -> tuple[float, list[Flux]]:
        pull = covariance @ contrast
        variance, gap = max(contrast @ pull, 1e-300), to - contrast @ values
        new = values + pull * gap / variance
        new = np.where(layout.is_positive & (new <= 0), values / 3, new)
        return abs(gap) / math.sqrt(variance), list(layout.equations_at(new.tolist()))

    unit = np.eye(n)
    for (a, j), (b, k) in combinations(enumerate(layout.weighted), 2):
        first, second = fit.equations[j], fit.equations[k]
        if first.term.shape == second.term.shape:
            if np.flatnonzero(second.shares)[0] < np.flatnonzero(first.shares)[0]:
                a, j, b, k, first, second = b, k, a, j, second, first
            sign = 1 if first.weight * second.weight > 0 else -1
            distance, fluxes = moved(unit[a] - sign * unit[b], 0)
            if distance < 4:
                shares = tuple(p + sign * q for p, q in zip(first.shares, second.shares))
                fluxes[j] = fluxes[j]._replace(shares=shares)
                yield distance - 2, tuple(fluxes[:k] + fluxes[k + 1 :])
    for a, j in enumerate(layout.weighted):
        one = math.copysign(1.0, values[a])
        distance, fluxes = moved(unit[a], one)
        if distance < 3 and covariance[a, a] < 0.1**2:
            fluxes[j] = fluxes[j]._replace(weight=one, is_round=True)
            yield distance, tuple(fluxes)
        distance, fluxes = moved(unit[a], 0)
        if distance < 4:
            yield distance - 2, tuple(fluxes[:j] + fluxes[j + 1 :])
    for shape, term in layout.terms.items():
        for k in filter(term.is_exponent, range(len(term.free))):
            a = layout.firsts[shape] + k
            distance, fluxes = moved(unit[a], whole := float(round(values[a])))
            if distance < 3 and abs(whole) > 2:
                yield (
                    distance,
                    tuple(
                        f._replace(term=f.term.fixing(k, whole)) if f.term.shape == shape else f
                        for f in fluxes
                    ),
                )
