"""Maximum likelihood for any table, collinear or separated too, and standard errors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, eigh, eigvalsh, solve_triangular
from scipy.special import stdtrit

from gpq.engine._scores import standardise
from gpq.engine.likelihoods._families import Likelihood, Multinomial, Squared
from gpq.engine.likelihoods._newton import maximise_likelihood

_COLLINEAR = 1e-12  # the share of a column's variance that the earlier ones leave unexplained
# The likelihood's curvature beside that of the model without terms. Where a weight runs off to
# infinity, Newton's steps end near 1e-12.
_FLAT = 1e-8
_STEP = 1e-3  # in standard errors; balances the rounding and the bias of a second difference
_SETTLED = 1e-3  # the largest slope of Firth's objective that counts as converged


class LinearFit(NamedTuple):
    weights: np.ndarray  # (columns, outputs), with 0 for a collinear column
    collinear: np.ndarray  # the positions of columns that the earlier ones determine
    separated: bool  # then the likelihood has no maximum, and the weights are Firth's
    converged: bool


def fit_linear(loss: Likelihood, design: np.ndarray) -> LinearFit:
    """`design` is standardised, and starts with a column of ones if the loss has an intercept."""
    if loss.has_intercept:
        gram = (design.T * loss.shares) @ design
    else:
        gram = loss.information(np.zeros(len(design)), design)
    kept, root = _independent_columns(gram)
    weights = np.zeros((design.shape[1], *loss.shape))
    separated, converged = False, True
    if kept:
        whitened = solve_triangular(root, design[:, kept].T, lower=True).T
        start = np.zeros((len(kept), *loss.shape))
        start[0] = loss.best_constant()
        at_start = loss.total * loss.information(whitened @ start, whitened)
        fit = maximise_likelihood(loss, whitened, start=start)
        found, converged = fit.weights, fit.converged
        if separated := bool(eigh(fit.information, at_start, eigvals_only=True)[0] < _FLAT):
            found, converged = _firth(loss, whitened, start, at_start)
        weights[kept] = solve_triangular(root.T, found)
    collinear = np.setdiff1d(np.arange(len(weights)), kept)
    return LinearFit(weights.reshape(len(weights), -1), collinear, separated, converged)


def _independent_columns(gram: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Of collinear columns the first are kept, as in R. Also their Cholesky factor."""
    kept: list[int] = []
    factor = np.zeros_like(gram)
    for j in range(len(gram)):
        rest = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > _COLLINEAR * max(gram[j, j], 1e-3):
            factor[j:, j] = rest / np.sqrt(rest[0])
            kept.append(j)
    return kept, factor[np.ix_(kept, kept)]


def _firth(
    loss: Likelihood, design: np.ndarray, start: np.ndarray, information: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Maximises the log-likelihood plus ½·log det(information), which always has a maximum."""
    from scipy.optimize import minimize

    scale = np.linalg.inv(np.linalg.cholesky(information)).T

    def weights_at(point: np.ndarray) -> np.ndarray:
        return start + (scale @ point).reshape(start.shape)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        z = design @ weights_at(point)
        hessian = loss.total * loss.information(z, design)
        if not np.isfinite(hessian).all() or (spectrum := np.linalg.eigh(hessian))[0][0] <= 0:
            return np.inf, np.zeros(len(point))
        curvatures, axes = spectrum
        # The gradient of log det is the sum of the likelihood's third derivatives along these
        # axes. Second differences of the gradient give that for any loss.
        by_row, bends = loss.gradient(z), np.zeros_like(z)
        for axis in (_STEP * axes / np.sqrt(curvatures)).T:
            shift = design @ axis.reshape(start.shape)
            bends += loss.gradient(z + shift) + loss.gradient(z - shift) - 2 * by_row
        gradient = loss.total * design.T @ (by_row - bends / (2 * _STEP**2))
        return loss.total * loss.value(z) - np.log(curvatures).sum() / 2, gradient.ravel() @ scale

    with np.errstate(all="ignore"):
        best = minimize(objective, np.zeros(start.size), jac=True, method="BFGS", tol=1e-6)
    return weights_at(best.x), bool(np.abs(best.jac).max() < _SETTLED)


class Terms(NamedTuple):
    """Of one formula."""

    values: np.ndarray  # (rows, terms)
    has_intercept: bool


class Inference(NamedTuple):
    """For each formula in turn: its intercept, if it has one, and then its terms."""

    coefficients: np.ndarray  # NaN for a term that the others determine
    covariance: np.ndarray  # with 0 for such a term
    freedom: float  # the degrees of freedom of Student's t, or infinity
    output: np.ndarray
    is_firth: bool = False  # whether some estimates are Firth's, as the likelihood has no maximum
    n_imputations: int = 1
    between: np.ndarray | None = None  # the part of the covariance that is due to imputation

    def reach(self, contrast: np.ndarray | None = None) -> float:
        """In standard errors, that of a 95% interval for this contrast, or for a typical one.

        Under imputation the degrees of freedom are Barnard and Rubin's.
        """
        freedom = min(self.freedom, 1e12)
        if self.between is not None:
            rows = np.eye(len(self.between)) if contrast is None else np.atleast_2d(contrast)
            between, total = (((rows @ v) * rows).sum(1) for v in (self.between, self.covariance))
            lost = float(np.mean(between / total.clip(1e-300)))
            observed = (freedom + 1) / (freedom + 3) * freedom * max(1 - lost, 1e-9)
            freedom = 1 / (lost**2 / (self.n_imputations - 1) + 1 / observed)
        return float(stdtrit(freedom, 0.975))

    @property
    def errors(self) -> np.ndarray:
        errors = np.sqrt(self.covariance.diagonal().clip(0))
        return np.where(np.isnan(self.coefficients), np.nan, errors)


def pooled(imputed: Sequence[Inference]) -> Inference:
    """By Rubin's rules, from the fit on each imputed copy. The output is that of the first."""
    if (m := len(imputed)) == 1:
        return imputed[0]
    estimates = np.array([found.coefficients for found in imputed])
    errors = np.nan_to_num(estimates - estimates.mean(axis=0))
    between = (1 + 1 / m) * errors.T @ errors / (m - 1)
    return imputed[0]._replace(
        coefficients=estimates.mean(axis=0),
        covariance=np.mean([found.covariance for found in imputed], axis=0) + between,
        is_firth=any(found.is_firth for found in imputed),
        n_imputations=m,
        between=between,
    )


def side_by_side(parts: Sequence[Inference]) -> Inference:
    """Of likelihoods that share no coefficient, as those of competing causes do."""
    betweens = [0 * p.covariance if p.between is None else p.between for p in parts]
    return Inference(
        np.concatenate([part.coefficients for part in parts]),
        block_diag(*(part.covariance for part in parts)),
        min(part.freedom for part in parts),
        np.hstack([part.output for part in parts]),
        any(part.is_firth for part in parts),
        m := max(part.n_imputations for part in parts),
        block_diag(*betweens) if m > 1 else None,
    )


def infer(
    loss: Likelihood, formulas: Sequence[Terms], clusters: np.ndarray | None, or_firth: bool = False
) -> Inference | None:
    """None if the rows are too few, or the likelihood has no maximum and Firth's is not wanted.

    Without `clusters` the errors are those of the model, for `loss.total` independent rows. With a
    number for each row's cluster they are sandwich estimates, which suit any weights.
    """
    blocks, to_terms = zip(*(_whitened(loss, terms) for terms in formulas), strict=True)
    columns, back = np.hstack(blocks), block_diag(*to_terms)
    design, width = columns, columns.shape[1]
    if not 0 < width < loss.total:
        return None
    unit = 1.0
    if isinstance(loss, Squared):  # Newton's tolerance is absolute
        unit = standardise(loss.y).spread or 1.0
        loss = Squared(loss.y / unit, loss.counts)
    levels = np.atleast_1d(loss.best_constant())
    start = np.hstack(
        [level * loss.shares @ block for level, block in zip(levels, blocks, strict=True)]
    )
    if isinstance(loss, Multinomial):
        loss, design = _TermsByClass(loss, blocks), sparse.block_diag(blocks, format="csr")
    at_start = loss.total * loss.information(design @ start, design)
    fit = maximise_likelihood(loss, design, start=start)
    weights, z, information = fit.weights, fit.z, fit.information
    if is_firth := not fit.converged or eigvalsh(information)[0] <= _FLAT * eigvalsh(at_start)[-1]:
        if not or_firth or eigvalsh(at_start)[0] <= _FLAT * eigvalsh(at_start)[-1]:
            return None
        weights = _firth(loss, design, start, at_start)[0]
        information = loss.total * loss.information(z := design @ weights, design)
    covariance, freedom = np.linalg.inv(information), math.inf
    if clusters is not None:
        totals = np.zeros((clusters.max() + 1, width))
        np.add.at(totals, clusters, loss.total * loss.row_gradients(z, columns))
        freedom = len(totals) - 1
        covariance = covariance @ totals.T @ totals @ covariance * len(totals) / freedom
    elif isinstance(loss, Squared):
        freedom = loss.total - width
        covariance *= 2 * fit.nats / freedom
    units = np.where(back.any(axis=1), unit, np.nan)
    covariance = (unit * back) @ covariance @ (unit * back).T
    output = unit * z.reshape(len(blocks), -1).T
    return Inference(units * (back @ weights), covariance, freedom, output, bool(is_firth))


def _whitened(loss: Likelihood, terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns, and the matrix that turns their weights into the terms' coefficients.

    Of collinear terms the first is left out, which makes a first category the reference.
    """
    n_rows, n_terms = terms.values.shape
    first = int(terms.has_intercept)
    design, back = np.ones((n_rows, first + n_terms)), np.eye(first + n_terms)
    for place, values in enumerate(terms.values.T, first):
        _, mean, spread = standardise(values)
        shift = mean if terms.has_intercept or not loss.has_intercept else 0.0
        scale = math.hypot(spread, mean - shift) or math.inf
        design[:, place], back[place, place] = (values - shift) / scale, 1 / scale
        back[:first, place] = -shift / scale
    order = np.r_[:first, first + n_terms - 1 : first - 1 : -1]
    design, back = design[:, order], back[:, order]
    kept, root = _independent_columns((design.T * loss.shares) @ design)
    if not kept:
        return design[:, :0], back[:, :0]
    inverse = solve_triangular(root, np.eye(len(kept)), lower=True).T
    return design[:, kept] @ inverse, back[:, kept] @ inverse


class _TermsByClass(Likelihood):
    """The multinomial loss when each class has terms of its own. z is flat, class after class."""

    def __init__(self, inner: Multinomial, blocks: Sequence[np.ndarray]) -> None:
        super().__init__(inner.y, inner.counts)
        self._inner, self._columns = inner, np.hstack(blocks)
        self._owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])

    def value(self, z: np.ndarray) -> float:
        return self._inner.value(self._by_class(z))

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self._inner.gradient(self._by_class(z)).T.ravel()

    def curvature(self, z: np.ndarray) -> np.ndarray:
        return self._inner.curvature(self._by_class(z)).T.ravel()

    def best_constant(self) -> np.ndarray:
        return self._inner.best_constant()

    def information(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        spread = self._columns * Multinomial.probabilities(self._by_class(z))[:, 1 + self._owners]
        is_one_class = self._owners[:, None] == self._owners
        within = is_one_class * ((self._columns.T * self.shares) @ spread)
        return within - (spread.T * self.shares) @ spread

    def row_gradients(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        return self._columns * self._inner.gradient(self._by_class(z))[:, self._owners]

    def _by_class(self, z: np.ndarray) -> np.ndarray:
        return z.reshape(-1, len(self.y)).T
