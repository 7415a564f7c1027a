"""The end of a search for a number: the noise model, the formula, its rivals and the front."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._curve_fit import Rival
from gpq.engine._front import FrontPoint, front_through
from gpq.engine.expression._program import is_column, shape_of
from gpq.engine.symbolic._constant_errors import curve_of
from gpq.engine.symbolic._criterion import MOST_RIVALS, RIVAL_NATS, Candidate, ranked
from gpq.engine.symbolic._law_prior import FEW_ROWS, FITTED_NATS
from gpq.engine.symbolic._law_search import LawSearch
from gpq.engine.symbolic._least_squares_rows import LeastSquaresRows
from gpq.engine.symbolic._measurements import Scored
from gpq.engine.symbolic._refining import estimated_powers, loose_fit, loosened, unrounded
from gpq.engine.symbolic._selection import CandidateMaker

_DRAFTS, _NAMED, _UNROUNDED, _PLAINEST = 14, 24, 4, 5
_NOISE_NATS = 6.0  # a noise model that is further behind the best is not tried on every formula
# Under relative noise a formula gives the median, which for an approximation of costs or incomes
# lies well below the mean. Only a law is therefore fitted under uneven noise: one that is precise,
# or that is short and has a median within 6% of the mean.
_PRECISE, _ROUGHEST, _MOST_CONSTANTS, _MOST_NODES = 0.06, 0.35, 4, 21
_ROWS_TO_REFUTE = 6  # for each number; a search can fit fewer by chance
# A search gains up to so much by chance, and for each number. Without this test, Yacht got laws
# that had two to six times the test error of its sums.
_REFUTING_NATS, _CHANCE_NATS = 10.0, 2.0
NAME_NATS = 3.0  # a named form stands for its own special case, unless that is so far ahead
_SAME_FORM = 1e-5  # a relative difference between errors, with every number fitted
_ALL_ROWS_SWEEPS = 8  # from the fit on a sample
# A plainer named form is a rival at any distance if it would be so near on few rows, and either
# misses the rows by at most three times as much as the best formula, or explains 99% of them.
_PLAIN_NATS, _PLAIN_ERROR, _CLOSE_ERROR = 3.0, 9.0, 0.01
_NEAREST = 3  # rivals, which come before the plain ones

Ranked = tuple[float, Candidate]


class Finished(NamedTuple):
    front: list[FrontPoint]
    chosen: FrontPoint
    winner: Candidate
    rivals: list[Rival]


class Choice:
    def __init__(
        self, maker: CandidateMaker, law_likeness: float, rows: LeastSquaresRows, budget: Budget
    ) -> None:
        self._in_time = budget.while_in_time
        self._maker, self._law_likeness, self._rows = maker, law_likeness, rows

    def laws(
        self, search: LawSearch, others: Sequence[Candidate], chooses_noise: bool
    ) -> list[Candidate]:
        """The best of the search, and with them the `others` under any further noise models."""
        if any(candidate.is_exact for candidate in others):
            return [c for c in map(self._maker.named, search.named(3)) if c]
        pilots, whole, makers = search.pilots(), self._maker.measurements, [self._maker]
        if chooses_noise and pilots:
            offers = whole.noise_choice.likeliest(pilots, whole.prior)
            near = [o for o in offers if o[0] < offers[0][0] + _NOISE_NATS or o[1].is_plain]
            # The best pilot may have bent to take in an outlier, which a common form cannot.
            near += whole.noise_choice.likeliest(
                [entry.fit for entry in search.common(whole.rows, 1)], whole.prior
            )[:1]
            models = {noise.key: whole.under(noise, rows) for _, noise, rows in near}
            makers = list(map(self._maker.under, models.values()))
        drafts = search.drafts(_DRAFTS)
        drafts += [unrounded(draft, whole.sample.X) for draft in drafts[:_UNROUNDED]]
        laws = list(
            {c.program: c for c in map(makers[0].refined, self._in_time(drafts)) if c}.values()
        )
        laws += filter(None, map(makers[0].named, search.named(_NAMED)))
        refits = [maker.polished(c) for maker in makers[1:] for c in laws if not c.is_exact]
        refits += [
            maker.polished(c) for maker in makers if maker is not self._maker for c in others
        ]
        for maker in makers:
            refits += map(maker.named, search.common(maker.measurements.rows, _PLAINEST, FEW_ROWS))
        return laws + [c for c in refits if c]

    def finish(self, contenders: Sequence[Candidate], others: Sequence[Candidate]) -> Finished:
        """`others` only fill the front. Only those on the sample's front are scored on all rows."""
        contenders = [
            c if c.is_law else replace(c, is_negative=len(self._rows.negative_rows(c.program)) > 0)
            for c in contenders
        ]
        plain = [c for c in contenders if c.measurements.noise.is_plain]
        closest = min(plain, key=lambda c: c.fit.error)
        order = self._ranked(contenders)
        if not _suits_its_noise(order[0][1]) or _refutes(closest, order[0][1]):
            order = self._ranked([c for c in plain if not _refutes(closest, c)])
        order = [entry for entry in order if _suits_its_noise(entry[1])]
        (least, chosen), *near = self._forms(order)
        whole, longest = chosen.measurements, len(chosen.program) if chosen.is_exact else math.inf
        errors = {
            id(c): c.fit.on(whole.rows).error if c.measurements is not whole else c.fit.error
            for c in (*others, *contenders, chosen)
        }
        fitting = [c for c in (*others, *contenders) if c.is_proven and len(c.program) <= longest]
        on_sample = front_through(fitting, chosen, lambda c: (len(c.program), errors[id(c)]))
        winner = self._scored(chosen, refits=True)
        scored = (
            self._scored(c) if c.measurements is whole else whole.scored(c.program)
            for c in on_sample
            if c is not chosen
        )
        front = front_through(scored, winner, lambda rival: (rival.point.size, rival.error))
        rivals = []
        for nats, other in near:
            point, name = (
                self._scored(other, refits=True).point,
                other.naming and other.naming.name,
            )
            rivals.append(
                Rival(expression=point.expression, name=name, nats=nats - least, curve=point.curve)
            )
        return Finished([rival.point for rival in front], winner.point, chosen, rivals)

    def _ranked(self, candidates: Sequence[Candidate]) -> list[Ranked]:
        """From the first that no approximation outpredicts."""
        order = ranked(candidates, self._law_likeness, self._rows.grammar)
        sums = [c for _, c in order if c.measurements.noise.is_plain and not c.is_refined]
        return list(dropwhile(lambda e: any(_outpredicts(c, e[1]) for c in sums), order))

    def _forms(self, order: Sequence[Ranked]) -> list[Ranked]:
        """The chosen formula and its rivals: the nearest, and then the plainest in doubt."""
        least = order[0][0]
        if least == math.inf:
            return [order[0]]
        behind = self._tempered([c for nats, c in order if c.is_law and nats < math.inf])
        chosen, *others = _distinct(
            [
                (nats, c)
                for nats, c in order
                if nats <= least + RIVAL_NATS
                or (_rarity(c) < _rarity(order[0][1]) and behind[id(c)] <= _PLAIN_NATS)
            ]
        )
        near = [entry for entry in others[:_NEAREST] if entry[0] <= least + RIVAL_NATS]
        rest = sorted(others[len(near) :], key=lambda e: (not e[1].naming, behind[id(e[1])]))
        return [chosen, *sorted([*near, *rest][:MOST_RIVALS], key=itemgetter(0))]

    def _tempered(self, laws: Sequence[Candidate]) -> dict[int, float]:
        """By id: how far each would be behind on few rows, among those with its noise model."""
        behind = defaultdict[int, float](lambda: math.inf)
        for whole in {id(law.measurements): law.measurements for law in laws}.values():
            alike = [law for law in laws if law.measurements is whole]
            most = max(_PLAIN_ERROR * alike[0].fit.error, _CLOSE_ERROR)
            alike = [law for law in alike if law.fit.error <= most]
            order = ranked(alike, self._law_likeness, self._rows.grammar, FEW_ROWS)
            behind |= {id(law): nats - order[0][0] for nats, law in order if nats < math.inf}
        return behind

    def _scored(self, candidate: Candidate, *, refits: bool = False) -> Scored:
        whole, naming = candidate.measurements, candidate.naming
        if not candidate.is_refined:
            return whole.scored(candidate.program)
        fit = whole.on_all_rows(candidate.fit)
        if refits and not candidate.is_exact and len(fit.X) > len(candidate.fit.X):
            polished = replace(candidate, fit=fit.polished(_ALL_ROWS_SWEEPS))
            candidate = polished if self._maker.vetted(polished.program) else candidate
            fit = candidate.fit.on(fit.rows)
        was_rounded = not (naming or candidate.is_exact)
        curve = curve_of(
            fit,
            whole,
            letters=naming.letters if naming else (),
            name=naming and naming.name,
            was_rounded=was_rounded,
        )
        point, error = whole.scored(candidate.program, curve)
        if was_rounded and not whole.units:
            estimated = estimated_powers(candidate.program, whole.sample.X)
            point = replace(point, expression=replace(point.expression, _estimated=estimated))
        return Scored(point, error)


def _rarity(candidate: Candidate) -> float:
    naming = candidate.naming
    return naming.nats + FITTED_NATS * len(naming.letters) if naming else math.inf


def _suits_its_noise(candidate: Candidate) -> bool:
    whole, fit = candidate.measurements, candidate.fit
    if whole.noise.is_plain:
        return True
    is_short = len(fit.free) <= _MOST_CONSTANTS and len(fit.program) <= _MOST_NODES
    if whole.noise.kind != "relative":
        spread = math.sqrt(fit.error)
    else:
        misses = fit.loss.as_relative().residuals(fit.predictions)[fit.loss.roots > 0]
        spread = math.sqrt(misses @ misses / len(misses))
    roughest = math.inf if whole.noise.kind == "power" else _ROUGHEST  # a power keeps the mean
    return candidate.is_law and spread <= (roughest if is_short or candidate.naming else _PRECISE)


def _refutes(closest: Candidate, other: Candidate) -> bool:
    """Whether its further columns show that what the other misses is no noise.

    In noise, each of its numbers could at best take up one of the other's largest misses.
    """
    kept, loss = other.fit.loss.roots > 0, closest.fit.loss
    n_numbers = sum(isinstance(node, float) for node in closest.program)
    has_more = not set(filter(is_column, closest.program)) <= set(other.program)
    if other.is_exact or not has_more or kept.sum() < _ROWS_TO_REFUTE * (n_numbers + 1):
        return False
    own, missed = (loss.residuals(c.fit.predictions)[kept] ** 2 for c in (closest, other))
    return bool(own.sum() < np.sort(missed)[: len(missed) - n_numbers].sum())


def _outpredicts(approximation: Candidate, law: Candidate) -> bool:
    """Whether it is so much closer, and on so many rows, that what the law misses is no noise.

    Under uneven noise, the noisier half of the rows decides, as it does R². A curve of one column
    is wanted for its form, and is spared.
    """
    if law.is_exact or not law.is_refined or len(set(filter(is_column, approximation.program))) < 2:
        return False
    loss, whole = law.fit.loss, law.measurements
    missed, own = (loss.residuals(c.fit.predictions) ** 2 for c in (law, approximation))
    sizes = np.abs(law.fit.predictions) * (whole.noise.kind != "even")
    rows = (loss.roots > 0) & (sizes >= np.median(sizes))
    n_rows, missed, own = whole.independent_rows * rows.mean(), missed[rows], own[rows]
    nats = n_rows / 2 * np.log(missed.sum() / own.sum())
    is_broad = np.mean(own < missed) > 0.5 + 1 / np.sqrt(n_rows)  # by two standard errors
    return bool(is_broad and nats > _REFUTING_NATS + _CHANCE_NATS * len(approximation.fit.free))


def _distinct(order: Sequence[Ranked]) -> Iterator[Ranked]:
    """One candidate for each form, whatever its noise and its roundings."""
    rows, errors = order[0][1].measurements.rows, []
    for _, candidate in order if order[1:] else ():
        fit = candidate.fit if candidate.naming else loose_fit(loosened(candidate.program), rows)
        errors.append(fit.on(rows).polished().error)
    seen = set[object]()
    for k, (nats, candidate) in enumerate(order):
        same = [j for j, e in enumerate(errors) if math.isclose(e, errors[k], rel_tol=_SAME_FORM)]
        if k == min(same, default=k):
            reach = nats + (RIVAL_NATS if k else NAME_NATS)
            named = (order[j] for j in same if order[j][1].naming and order[j][0] < reach)
            own, best = next(named, (nats, candidate))
            if (key := best.naming.name if best.naming else shape_of(best.program)) not in seen:
                seen.add(key)
                yield own if k else nats, best
