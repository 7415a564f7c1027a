"""What is known of constants that differ between groups: their errors, their mean and its error."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from gpq.engine._curve_fit import Constant, CurveFit, Group, PerGroup
from gpq.engine.expression._formula import Formula
from gpq.engine.symbolic._constant_errors import (
    COLLINEAR,
    INVOLVED,
    UNDETERMINED,
    log_likelihood_of,
    noise_of,
    noise_size,
    outliers_of,
)
from gpq.engine.symbolic._group_fit import GroupFit

_RUNAWAY = 1e-6  # a singular value near which the fit of constants that grow without limit stops
# A group is left out of the mean if a standard error is so many times both the usual one and the
# groups' spread, and yet its value is within so many standard errors of theirs.
_VAGUE, _COMPATIBLE = 8.0, 3.0
_MAD = 1.4826  # the standard deviation of a normal sample, over its median absolute deviation
_WHOLE_LEVERAGE = 1 - 1e-6  # the residual of such a row says nothing of its noise


class GroupErrors:
    """Those of one regression with a constant for each group, by the Schur complement."""

    def __init__(self, fit: GroupFit) -> None:
        self.fit, self.blocks = fit, fit.blocks()
        own, shared, blocks = fit.is_own, ~fit.is_own, self.blocks
        is_linear, units = fit.jacobian[1], blocks.lengths[:, own]
        least = COLLINEAR if is_linear[own].all() else _RUNAWAY
        roots, self._own_turn, is_involved = _inverse(
            blocks.factors[:, :, own] / units[:, None], least
        )
        self._own_roots = roots / units[:, :, None]
        # How each group's own constants follow a change of the shared ones.
        self._following = -self._own_roots @ self._own_turn @ blocks.factors[:, :, shared]

        lengths = np.hypot.reduce(blocks.lengths[:, shared], axis=0, initial=0)
        scaled = blocks.rest[:-1][shared].T / lengths
        root, self._shared_axes, is_open = _inverse(scaled, COLLINEAR)
        self._shared_root = root / lengths[:, None]
        unseen = np.eye(len(lengths)) - root @ self._shared_axes @ scaled
        dragged = units[:, :, None] * self._following / lengths @ unseen
        is_involved |= np.hypot.reduce(dragged, axis=2, initial=0) > INVOLVED

        self.n_fitted = int(roots.any(axis=1).sum() + root.any(axis=0).sum())
        self.variance, self._size, self._freedom = noise_size(
            fit.flat, fit.rows.measurements, self.n_fitted
        )
        self.errors = np.sqrt(np.einsum("gkk->gk", self._covariances).clip(0))
        is_wild = (self.errors > UNDETERMINED * np.maximum(np.abs(fit.values), 1)) & ~is_linear
        self.is_known = ~is_wild & np.isfinite(self.errors)
        self.is_known[:, own] &= ~is_involved
        self.is_known[:, shared] &= ~is_open
        self.is_known &= fit.flat.rows.n_rows > self.n_fitted or self._freedom == math.inf

    @cached_property
    def is_in_mean(self) -> np.ndarray:
        """For each group, whether its rows determine its constants well enough to average them."""
        own = self.fit.is_own
        if not (is_known := self.is_known[:, own].all(axis=1)).any():
            return is_known
        values, errors = self.fit.values[:, own], self.errors[:, own]
        distances = np.abs(values - np.median(values[is_known], axis=0))
        usual = np.quantile(errors[is_known], 0.5, axis=0, method="lower")
        usual = np.maximum(usual, _MAD * np.median(distances[is_known], axis=0))
        is_vague = (errors > _VAGUE * usual) & (distances < _COMPATIBLE * errors)
        return is_precise if (is_precise := is_known & ~is_vague.any(axis=1)).any() else is_known

    @cached_property
    def mean(self) -> np.ndarray:
        """Equal values, such as shared ones, come out to the last bit."""
        values = self.fit.values[self.is_in_mean]
        return values[0] + (values - values[0]).mean(axis=0)

    def curve(
        self, labels: Sequence[Hashable], letters: Sequence[str], name: str | None
    ) -> CurveFit:
        """With the mean constants. Some group has to be in the mean."""
        fit, own, count = self.fit, self.fit.is_own, int(self.is_in_mean.sum())
        measurements, columns = fit.rows.measurements, fit.rows.measurements.data.columns
        deviations = (fit.values - self.mean)[self.is_in_mean][:, own]
        scatter = deviations.T @ deviations / max(count - 1, 1)
        within = self._parts[self.is_in_mean][:, own][:, :, own].mean(axis=0)
        # The shared constants' errors move all groups together, so the scatter does not show them.
        transfer = self._transfers[self.is_in_mean].mean(axis=0)[:, ~own]
        covariance = transfer @ self._parts[0][~own][:, ~own] @ transfer.T
        covariance[np.ix_(own, own)] += scatter / count
        is_known = np.where(own, count > 1, self.is_known[0])
        errors = np.where(is_known, np.sqrt(covariance.diagonal().clip(0)), math.inf)
        program, found = fit.program(self.mean), measurements.units
        units = found.as_written(program, fit.template.free).units if found else [""] * len(own)

        def constants(values: np.ndarray, errors: np.ndarray) -> list[Constant]:
            on_bound = (values == fit.template.bounds).any(axis=0).tolist()
            return [
                Constant(
                    value=float(values[k]),
                    standard_error=math.inf if on_bound[k] else float(errors[k]),
                    unit=units[k],
                    name=letter,
                    on_bound=on_bound[k],
                )
                for k, letter in enumerate(letters)
            ]

        positions, loadings = tuple(np.flatnonzero(own).tolist()), _root(self._covariances)
        values = np.where(self.is_known, fit.values, math.nan)
        of_groups = map(constants, values, np.where(self.is_known, self.errors, math.inf))
        n_outliers = fit.rows.sums(outliers_of(fit.flat, measurements).astype(int))
        groups = tuple(
            Group(
                label=label,
                n_rows=int(fit.rows.sizes[g]),
                constants=tuple(every[k] for k in positions),
                loadings=loadings[g],
                is_in_mean=bool(self.is_in_mean[g]),
                n_outliers=int(n_outliers[g]),
            )
            for g, (label, every) in enumerate(zip(labels, of_groups, strict=True))
        )
        noise = noise_of(fit.flat, measurements, self._size)
        return CurveFit(
            form=Formula(fit.with_columns(len(columns)), (*columns, *letters)),
            constants=tuple(constants(self.mean, errors)),
            loadings=_root(covariance),
            noise=noise,
            freedom=self._freedom,
            n_rows=len(fit.rows.X),
            log_likelihood=log_likelihood_of(fit.flat, measurements),
            n_noise_parameters=noise.n_parameters,
            name=name,
            per_group=PerGroup(
                positions=positions,
                groups=groups,
                n_in_mean=count,
                n_fitted=self.n_fitted,
                scatter=_root(scatter),
                spread=_root(scatter - within, scatter),
            ),
        )

    @cached_property
    def _transfers(self) -> np.ndarray:
        """(groups, constants, constants): from the errors of `_parts` to those of the constants."""
        own = self.fit.is_own
        transfers = np.tile(np.eye(len(own)), (len(self._following), 1, 1))
        transfers[np.ix_(np.arange(len(transfers)), own, ~own)] = self._following
        return transfers

    @cached_property
    def _parts(self) -> np.ndarray:
        """Each group's covariance of the shared constants, and of its own ones given those."""
        fit, rows, own = self.fit, self.fit.rows, self.fit.is_own
        own_axes = np.einsum(
            "abn,bn->an", rows.repeated(self._own_turn.transpose(1, 2, 0)), self.blocks.axes
        )
        influences = np.zeros((len(own), len(rows.X)))
        influences[own] = np.einsum(
            "abn,bn->an", rows.repeated(self._own_roots.transpose(1, 2, 0)), own_axes
        )
        influences[~own] = self._shared_root @ self._shared_axes
        variances = np.full(len(rows.X), self.variance)
        if rows.measurements.data.weights is not None:  # the sandwich estimate, as HC2
            leverages = (own_axes**2).sum(axis=0) + (self._shared_axes**2).sum(axis=0)
            squares = (fit.jacobian[0][-1] * fit.flat.trust) ** 2
            np.divide(squares, 1 - leverages, out=variances, where=leverages < _WHOLE_LEVERAGE)
        with np.errstate(over="ignore", invalid="ignore"):
            weighted = influences * variances / np.mean(fit.flat.trust == 1)
            parts = np.array([rows.sums(row * influences) for row in weighted]).transpose(2, 0, 1)
            shared = np.ix_(np.arange(len(parts)), ~own, ~own)
            parts[shared] = parts[shared].sum(axis=0)
        return parts

    @cached_property
    def _covariances(self) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._transfers @ self._parts @ self._transfers.transpose(0, 2, 1)


def _inverse(matrices: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two factors of each pseudo-inverse, the second orthonormal; and the columns left open."""
    left, sizes, right = np.linalg.svd(matrices, full_matrices=False)
    is_seen, right = (sizes > least)[..., None, :], np.swapaxes(right, -1, -2)
    is_involved = np.hypot.reduce(right * ~is_seen, axis=-1, initial=0) > INVOLVED
    root = right * is_seen / sizes.clip(least)[..., None, :]
    return root, np.swapaxes(left * is_seen, -1, -2), is_involved


def _root(covariances: np.ndarray, scaled_as: np.ndarray | None = None) -> np.ndarray:
    """Of each, without any negative part. It is taken from correlations, as units differ."""
    covariances = np.nan_to_num(covariances, posinf=0, neginf=0)
    variances = np.einsum("...kk->...k", covariances if scaled_as is None else scaled_as)
    sizes = np.sqrt(np.where(variances > 0, variances, 1))[..., None]
    parts, axes = np.linalg.eigh(covariances / sizes / np.swapaxes(sizes, -1, -2))
    return sizes * axes * np.sqrt(parts.clip(0))[..., None, :]
