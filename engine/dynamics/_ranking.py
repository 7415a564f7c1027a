"""The systems that have been fitted, in the order of the criterion."""

import math
from collections.abc import Callable, Iterable
from operator import methodcaller

from gpq.engine._budget import Budget
from gpq.engine.dynamics._criterion import Noise, SystemFit
from gpq.engine.dynamics._equations import Equations, merged, shape_of, structure_nats, terms_in
from gpq.engine.dynamics._sensitivities import Segments
from gpq.engine.dynamics._shooting import Shooting
from gpq.engine.dynamics._simplifying import simpler_systems

_LENGTHENING = 4
_ADOPTED = 4  # by the criterion, and by Akaike's, as short segments hide much of a signal
_CHAOTIC = 30.0  # a growth of errors at which one start may not serve a longer segment
_POOR, _WORSE = 0.1, 4.0  # a share of the variance that is unexplained, and a ratio of two such
_SIMPLER = 3  # systems that are tried, before one is left as it is
_ITERATIONS = 12  # for a proposal. The best systems get more
_CONTENDERS, _CONTENDER_NATS = 8, 30.0  # ties and round numbers seldom make up more


class Ranking:
    """The systems that were fitted on one division of the trajectories into segments."""

    def __init__(self, segments: Segments, budget: Budget) -> None:
        self.segments, self.budget = segments, budget
        self.fits: dict[frozenset[object], SystemFit] = {}
        self._tried: dict[frozenset[object], float] = {}  # and the misfit of their origin
        self._simplified: set[frozenset[object]] = set()
        self._closest: SystemFit | None = None

    @property
    def noise(self) -> Noise:
        """Of the closest fit."""
        assert self._closest
        return self._closest.noise

    def nats(self, fit: SystemFit) -> float:
        return fit.nats(self.noise)

    def ranked(self) -> list[SystemFit]:
        return sorted(self.fits.values(), key=self.nats)

    @property
    def best(self) -> SystemFit:
        return min(self.fits.values(), key=self.nats)

    def keep(self, fit: SystemFit | None) -> SystemFit | None:
        """Returns the best fit of its equations."""
        if fit is None:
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
            gain = self.noise.share * (self._tried.get(shape, math.inf) - origin.noise.misfit)
            if gain > _CONTENDER_NATS and not self.budget.is_spent():
                self._tried[shape] = origin.noise.misfit
                spare = structure_nats(origin.equations) - structure_nats(equations)
                hopeless = loss + (spare + _CONTENDER_NATS) / self.noise.share
                self.keep(shooting.fit(equations, origin.states, _ITERATIONS, hopeless))
            found += [self.fits[shape]] if shape in self.fits else []
        return min(found, key=self.nats)

    def simplify(self, fits: Iterable[SystemFit]) -> None:
        """Ties, rounds and drops their constants, while that pays."""
        for fit in fits:
            while (shape := shape_of(fit.equations)) not in self._simplified:
                for equations in simpler_systems(fit)[:_SIMPLER]:
                    if (simpler := self.best_near(fit, [equations])) is not fit:
                        fit = simpler
                        break
                if self.budget.is_spent():
                    return
                self._simplified.add(shape)

    def finish(self) -> None:
        """The best system is simplified and polished, even if the budget is spent."""
        budget, self.budget = self.budget, Budget(None, None, None)
        self.simplify([self.best])
        self.refit(self.best)
        self.budget = budget

    def contenders(self) -> list[SystemFit]:
        """The best of each set of terms, if it is near the best of all."""
        hoped, limit = methodcaller("nats_if_tied", self.noise), self.nats(self.best)
        near = [fit for fit in self.fits.values() if hoped(fit) < limit + _CONTENDER_NATS]
        return distinct([self.best, *sorted(near, key=hoped)])[:_CONTENDERS]

    def adopt(self, shorter: "Ranking") -> bool:
        """Fits the best systems of shorter segments. Whether they describe the courses as well."""
        ranked = distinct(shorter.ranked())
        closest = sorted(ranked, key=lambda fit: fit.noise.misfit + len(fit.layout.values))
        for fit in dict.fromkeys([*ranked[:_ADOPTED], *closest[:_ADOPTED]]):
            if not (self.fits and self.budget.out_of_time()):
                self.refit(fit)
        if not self.fits:
            self.keep(self._under(ranked[0]).fit((), ranked[0].states))
        return shorter.nats(self.best) <= shorter.nats(shorter.best)

    def lengthened(self, improve: Callable[["Ranking"], None] = lambda _: None) -> "Ranking":
        """On whole trajectories, unless the system is too sensitive to its start for that.

        Where longer segments fit worse, the shorter ones first get to `improve`.
        """
        ranking = likeliest = self
        while not ranking.segments.is_whole:
            longer = Ranking(ranking.segments.longer(_LENGTHENING), self.budget)
            if not longer.adopt(ranking):
                improve(ranking)
                longer.adopt(ranking)
            if _has_lost_track(longer.best, likeliest.best):
                return likeliest
            if longer.nats(longer.best) < longer.nats(likeliest.best):
                likeliest = longer
            ranking = longer
        return ranking

    def _under(self, fit: SystemFit) -> Shooting:
        return Shooting(self.segments, fit.noise.roots, self.budget)


def _has_lost_track(longer: SystemFit, shorter: SystemFit) -> bool:
    """Whether a fit misses far more than one on shorter segments, as it magnifies errors."""
    is_poor = longer.unexplained > _POOR or shorter.is_exact
    if not (is_poor and longer.unexplained > _WORSE * shorter.unexplained):
        return False
    return longer.segments.growth(shorter.layout.programs, shorter.states) > _CHAOTIC


def distinct(fits: Iterable[SystemFit]) -> list[SystemFit]:
    """The first of those that have the same terms."""
    firsts: dict[frozenset[object], SystemFit] = {}
    for fit in fits:
        firsts.setdefault(terms_in(fit.equations), fit)
    return list(firsts.values())
