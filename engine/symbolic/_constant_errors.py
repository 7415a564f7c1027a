"""What is known of a fitted formula: its constants' covariance, its noise and its likelihood."""

import math
from collections.abc import Sequence

import numpy as np

from gpq.engine._curve_fit import Constant, CurveFit, Noise
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Program, Variable
from gpq.engine.likelihoods._families import HuberResiduals, RelativeResiduals
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._law_prior import exponent_bases
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._refining import estimated_powers, with_exponents

COLLINEAR = 1e-11  # a singular value of the scaled Jacobian that rounding alone could leave
INVOLVED = 1e-4  # a constant's part in such a direction, above which it is undetermined
_OWN_EFFECT = 1e-5  # the least share of its effect that no other number has, for a rounded one
UNDETERMINED = 1e5  # a standard error of so many times a nonlinear constant, or 1 if larger
_BAND_ROWS = 1024  # give the noise of an approximation to 2%


def curve_of(
    fit: ConstantFit,
    measurements: Measurements,
    *,
    letters: Sequence[str] = (),
    name: str | None = None,
    was_rounded: bool = False,
    share: float = 1.0,
) -> CurveFit:
    """`fit` is on this `share` of the rows. Error bars set the least that an error can be."""
    n_free, n_rows = len(fit.free), fit.rows.n_rows
    wider = _with_rounded_freed(fit, measurements) if was_rounded else fit
    residuals = fit.loss.residuals(fit.predictions) * fit.trust
    variance, size, freedom = noise_size(fit, measurements, n_free)
    loadings, is_known = _loadings(wider, variance, residuals, measurements)
    loadings *= math.sqrt(measurements.design_effect * share)
    is_known &= n_rows > n_free
    # A constant on a bound stays in the covariance, so that no other seems surer for it.
    on_bound = np.zeros(n_free, bool) if fit.bounds is None else (fit.values == fit.bounds).any(0)
    is_known[:n_free] &= ~on_bound
    errors = np.where(is_known, np.hypot.reduce(loadings, axis=1, initial=0), math.inf)
    units = measurements.units
    found = units.as_written(fit.program, fit.free).units if units else [""] * n_free
    names, columns = letters or [""] * n_free, measurements.data.columns
    nodes = list(wider.program)
    for k, places in enumerate(wider.free):
        for place in places:
            nodes[place] = Variable(len(columns) + k)
    labels = [*letters, *(f"c{k + 1}" for k in range(len(letters), len(wider.free)))]
    noise = noise_of(fit, measurements, size)
    return CurveFit(
        form=Formula(tuple(nodes), (*columns, *labels)),
        constants=tuple(
            Constant(
                value=value,
                standard_error=float(errors[k]),
                unit=found[k],
                name=names[k],
                on_bound=bool(on_bound[k]),
            )
            for k, value in enumerate(fit.values.tolist())
        ),
        rounded=tuple(wider.values[n_free:].tolist()),
        loadings=loadings,
        noise=noise,
        freedom=freedom,
        n_rows=len(fit.X),
        log_likelihood=log_likelihood_of(fit, measurements),
        n_noise_parameters=noise.n_parameters,
        name=name,
    )


def noise_size(
    fit: ConstantFit, measurements: Measurements, n_fitted: int
) -> tuple[float, float, float]:
    """The variance of a residual, the noise's size in its own units, and the degrees of freedom."""
    residuals, n_rows = fit.loss.residuals(fit.predictions) * fit.trust, fit.rows.n_rows
    variance = residuals @ residuals / max(n_rows - n_fitted, 1) / np.mean(fit.trust == 1)
    of_rows = variance * n_rows / len(fit.X)  # the rejected rows' weight went to the others
    size = math.sqrt(measurements.loss_of(of_rows))
    if measurements.sigma is not None and size < 1:
        return 1 / measurements.loss_of(1.0), 1.0, math.inf
    return float(variance), size, max(n_rows - n_fitted, 1.0)


def curve_of_approximation(program: Program, measurements: Measurements) -> CurveFit:
    """With every number taken as fitted but the exponents."""
    exponents, n_rows = exponent_bases(program), len(measurements.data.y)
    numbers = (p for p, node in enumerate(program) if isinstance(node, float))
    rows = measurements.fitting_rows
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _BAND_ROWS), dtype=np.intp)]
    fit = ConstantFit(
        program,
        tuple((place,) for place in numbers if place not in exponents),
        FitRows(measurements.data.X[rows], measurements.loss.on_rows(rows)),
    )
    return curve_of(fit, measurements, share=len(rows) / n_rows)


def curve_of_constant(formula: Formula, n_rows: int) -> CurveFit:
    """For a target that has one value, and thus no noise."""
    return CurveFit(
        form=formula,
        constants=(),
        loadings=np.zeros((0, 0)),
        noise=Noise(scale=0.0),
        freedom=math.inf,
        n_rows=n_rows,
        log_likelihood=math.inf,
    )


def _with_rounded_freed(fit: ConstantFit, measurements: Measurements) -> ConstantFit:
    """Its round numbers and exponents come after its constants. Units leave no exponent open."""
    powers = () if measurements.units else estimated_powers(fit.program, fit.X)
    closed = {
        place for place, base in exponent_bases(fit.program).items() if base - 1 not in powers
    }
    offsets = {unit.offset for unit in measurements.units.columns} if measurements.units else ()
    program, moved = with_exponents(fit.program, powers)
    free = tuple(tuple(moved[place] for place in places) for places in fit.free)
    taken = {place for places in free for place in places} | {moved[place] for place in closed}
    rounded = [
        (place,)
        for place, node in enumerate(program)
        if isinstance(node, float) and abs(node) != 1 and node not in offsets and place not in taken
    ]
    if not rounded or len(free) + len(rounded) >= fit.rows.n_rows:
        return fit
    scaled = _scaled(ConstantFit(program, (*free, *rounded), fit.rows).jacobian)[0]
    own = np.abs(np.linalg.qr(scaled.T).R.diagonal()[len(free) :])
    kept = (places for places, share in zip(rounded, own, strict=True) if share > _OWN_EFFECT)
    return ConstantFit(program, (*free, *kept), fit.rows)


def _scaled(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.hypot.reduce(jacobian, axis=1).clip(1e-300, 1e300)
    return np.nan_to_num(jacobian / lengths[:, None]), lengths


def _loadings(
    fit: ConstantFit, variance: float, residuals: np.ndarray, measurements: Measurements
) -> tuple[np.ndarray, np.ndarray]:
    """A root of the covariance, and which constants the rows determine."""
    if not fit.free:
        return np.zeros((0, 0)), np.zeros(0, bool)
    solution = fit.rows.solve(fit.program, fit.free, fit.values[None], 1)
    scaled, lengths = _scaled(solution.jacobian[:-1])
    axes, sizes, _ = np.linalg.svd(
        scaled * (fit.trust == 1), full_matrices=len(fit.X) < len(scaled)
    )
    sizes = np.pad(sizes, (0, len(scaled) - len(sizes)))
    is_seen = sizes > COLLINEAR
    root = axes[:, is_seen] / sizes[is_seen]
    if measurements.data.weights is None:
        root = root * math.sqrt(variance)
    else:  # the sandwich estimate holds whatever the weights stand for
        influences = root @ (root.T @ scaled) * residuals
        root = np.linalg.qr(influences.T).R.T / math.sqrt(1 - 1 / max(len(residuals), 2))
    with np.errstate(over="ignore", invalid="ignore"):
        root = np.nan_to_num(root * (fit.units / lengths)[:, None], posinf=0, neginf=0)
    errors = np.hypot.reduce(root, axis=1, initial=0)
    is_wild = (errors > UNDETERMINED * np.maximum(fit.units, 1)) & (solution.is_linear == 0)
    is_involved = np.hypot.reduce(axes[:, ~is_seen], axis=1, initial=0) > INVOLVED
    return root, ~(is_wild | is_involved)


def outliers_of(fit: ConstantFit, measurements: Measurements) -> np.ndarray:
    """For each row, whether the noise model rejects it, or Huber's loss takes it for an outlier."""
    if isinstance(fit.loss, HuberResiduals):
        return fit.loss.is_outlier(fit.loss.residuals(fit.predictions))
    return (fit.loss.roots == 0) & (measurements.noise.reach < math.inf)


def noise_of(fit: ConstantFit, measurements: Measurements, size: float) -> Noise:
    model, sigma, is_relative = measurements.noise, measurements.sigma, _is_relative(fit)
    misses, is_outlier = np.zeros(0), outliers_of(fit, measurements)
    if model.reach < math.inf:
        misses = model.misses(fit.X, fit.loss.y)[is_outlier] / max(size, 1e-300)
    elif isinstance(fit.loss, HuberResiduals):
        misses = np.abs(fit.loss.residuals(fit.predictions))[is_outlier] / math.sqrt(fit.error)
        size = math.sqrt(measurements.loss_of(fit.error))
    return Noise(
        kind="relative" if is_relative else model.kind,
        scale=size * (1 if sigma is None else float(np.hypot.reduce(sigma)) / len(sigma) ** 0.5),
        power=1.0 if is_relative else model.power,
        floor=fit.loss.floor if is_relative else model.floor,
        outliers=len(misses),
        outlier_share=len(misses) / len(fit.X),
        outlier_scale=float(np.hypot.reduce(misses, initial=0)) / max(len(misses), 1) ** 0.5,
        per_error_bar=None if sigma is None else max(size, 1.0),
    )


def _is_relative(fit: ConstantFit) -> bool:
    return isinstance(fit.loss, RelativeResiduals)


def log_likelihood_of(fit: ConstantFit, measurements: Measurements) -> float:
    """Weights count as precisions, as in R's nls. An outlier is fitted by a value of its own."""
    slopes, kept = fit.loss.linear_roots, fit.loss.roots > 0
    squares = max(float(np.sum(fit.loss.residuals(fit.predictions) ** 2)), 1e-300)
    variance = squares / kept.sum()
    if isinstance(fit.loss, HuberResiduals):
        squares, variance = fit.error * kept.sum(), fit.error
    if measurements.sigma is not None:
        variance = 1 / measurements.loss_of(1.0)
    each = np.log(slopes[kept]).mean() - math.log(math.tau * variance) / 2
    return float(len(kept) * each - squares / variance / 2)
