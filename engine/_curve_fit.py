"""A formula fitted to measurements: its constants, their covariance, the noise, and its bands."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Program, Variable, run

NoiseKind = Literal["even", "relative", "power"]
_STEP = 1e-6  # relative, of a central difference


@dataclass(frozen=True, kw_only=True)
class Constant:
    """A fitted number of a formula. Its standard error takes the formula's form as given."""

    value: float
    standard_error: float  # infinite if the rows do not determine it, or it is on a bound
    unit: str = ""
    name: str = ""  # in a `form`, or in a named form
    on_bound: bool = False

    @property
    def is_undetermined(self) -> bool:
        return math.isinf(self.standard_error) and not self.on_bound

    def to_json(self) -> dict[str, Any]:
        numbers = {"value": self.value, "standard_error": self.standard_error}
        return {
            **{key: number if math.isfinite(number) else None for key, number in numbers.items()},
            "unit": self.unit,
            "name": self.name,
            **({"on_bound": True} if self.on_bound else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        error = data["standard_error"]
        return cls(
            value=math.nan if data["value"] is None else float(data["value"]),
            standard_error=math.inf if error is None else float(error),
            unit=str(data["unit"]),
            name=str(data["name"]),
            on_bound=bool(data.get("on_bound")),
        )


@dataclass(frozen=True, kw_only=True)
class Group:
    """One group's own constants. One that its rows do not determine has the value NaN."""

    label: Hashable
    n_rows: int
    constants: tuple[Constant, ...]
    loadings: np.ndarray = field(compare=False)  # of all its constants, with the shared ones
    is_in_mean: bool
    n_outliers: int = 0

    @property
    def is_determined(self) -> bool:
        return not any(constant.is_undetermined for constant in self.constants)


@dataclass(frozen=True, kw_only=True)
class PerGroup:
    """The constants that differ between groups. The curve itself has their means."""

    positions: tuple[int, ...]  # among the curve's constants
    groups: tuple[Group, ...]
    n_in_mean: int  # groups
    n_fitted: int  # the constants of all groups, as far as the rows determine them
    # Roots of two covariances between the groups, each (positions, positions): that of the fitted
    # values, and that which is left without their errors.
    scatter: np.ndarray = field(compare=False)
    spread: np.ndarray = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Normal noise whose standard deviation is `scale`·|value|**`power`, with any outliers.

    The power is 0 for even noise. It is 1 for relative noise, which is normal in the logarithm.
    """

    kind: NoiseKind = "even"
    scale: float
    power: float = 0.0
    floor: float = 0.0  # a value nearer to 0 has the noise of this one
    outliers: int = 0  # among the fitted rows; `scale` is that of the others
    outlier_share: float = 0.0
    outlier_scale: float = 0.0  # their root mean square, in standard deviations
    # If the rows had error bars: the standard deviation for each unit of a bar. It is at least 1.
    per_error_bar: float | None = None

    @property
    def n_parameters(self) -> int:
        return (self.per_error_bar is None) + (self.kind == "power") + self.outliers

    def sizes(self, values: np.ndarray) -> np.ndarray:
        """The standard deviation of a measurement of each value."""
        return self.scale * np.hypot(values, self.floor) ** self.power

    def sizes_given(self, values: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
        """The same for rows with these error bars. A row that has none has NaN."""
        if sigma is None or not self.per_error_bar:
            return self.sizes(values)
        return np.where(np.isnan(sigma), self.sizes(values), self.per_error_bar * sigma)

    def residuals(self, y: np.ndarray, values: np.ndarray, sigma: np.ndarray | None) -> np.ndarray:
        """How many standard deviations each measurement lies above its value."""
        with np.errstate(all="ignore"):
            if self.kind == "relative":
                return (np.arcsinh(y / self.floor) - np.arcsinh(values / self.floor)) / self.scale
            return (y - values) / self.sizes_given(values, sigma)

    def widening(self, level: float) -> float:
        """How many times wider outliers make an interval that holds this share of measurements."""
        if not self.outliers:
            return 1.0
        from scipy import optimize, special

        normal, share = float(special.erfinv(level)), self.outlier_share

        def excess(factor: float) -> float:
            held = special.erf(factor * normal / np.array([1, self.outlier_scale]))
            return float(held @ [1 - share, share] - level)

        return float(optimize.brentq(excess, 0.5, 2 * max(self.outlier_scale, 1)))

    def __str__(self) -> str:
        size = {
            "even": f"even, with a standard deviation of {self.scale:.3g}",
            "relative": f"relative, with a standard deviation of {100 * self.scale:.3g}%",
            "power": "a power of the value, with a standard deviation of "
            f"{self.scale:.3g}*|value|**{self.power:.2g}",
        }[self.kind]
        if self.per_error_bar is not None:
            size = "that of the error bars"
            size += f", times {self.per_error_bar:.3g}" * (self.per_error_bar > 1)
        count = self.outliers
        return size + f", and {count:,} outlier{'s' * (count > 1)}" * (count > 0)


@dataclass(frozen=True, kw_only=True)
class CurveFit:
    """The parameters are the `constants`, and after them the numbers that were fitted and rounded.

    Those keep their part in the covariance, so that rounding makes no other constant seem surer.
    """

    form: Formula  # of the table's columns, and after them one column for each parameter
    constants: tuple[Constant, ...]
    rounded: tuple[float, ...] = ()
    # (parameters, any number): the covariance is loadings @ loadings.T
    loadings: np.ndarray = field(compare=False)
    noise: Noise
    freedom: float  # of the noise's estimate; infinite if error bars set it
    n_rows: int
    log_likelihood: float  # of the target in its own units, so that noise models can be compared
    n_noise_parameters: int = 1
    name: str | None = None  # of a named form, such as "Michaelis–Menten"
    per_group: PerGroup | None = None

    @property
    def n_fitted(self) -> int:
        return self.per_group.n_fitted if self.per_group else len(self.constants)

    def of_group(self, group: Group) -> Self:
        """With its own constants. A group that does not determine them counts as a new one."""
        if not (self.per_group and group.is_determined):
            return self
        own = dict(zip(self.per_group.positions, group.constants, strict=True))
        constants = tuple(own.get(k, shared) for k, shared in enumerate(self.constants))
        return replace(self, constants=constants, loadings=group.loadings, per_group=None)

    def of_new_group(self, level: float = 0.95) -> Self:
        """With errors that include the spread between groups, for intervals of this level.

        That spread has fewer degrees of freedom than the noise, so it is widened by the ratio of
        their t quantiles, as in Banerjee's interval. With one group it is NaN.
        """
        if not (found := self.per_group) or not found.positions:
            return replace(self, per_group=None)
        ratio = replace(self, freedom=found.n_in_mean - 1).reach(level) / self.reach(level)
        of_mean = np.sqrt(np.maximum(ratio**2 - 1, 0) / found.n_in_mean) * found.scatter
        added = np.zeros((len(self.loadings), 2 * len(found.positions)))
        added[list(found.positions)] = np.hstack([ratio * found.spread, of_mean])
        return replace(self, loadings=np.hstack([self.loadings, added]), per_group=None)

    def by_group(self, labels: Sequence[Hashable]) -> Iterator[tuple[list[int], Self]]:
        """The rows of each group that has constants of its own, and its curve."""
        rows: dict[Hashable, list[int]] = {}
        for row, label in enumerate(labels):
            rows.setdefault(label, []).append(row)
        for group in self.per_group.groups if self.per_group else ():
            if group.label in rows and group.is_determined:
                yield rows[group.label], self.of_group(group)

    @property
    def covariance(self) -> np.ndarray:
        """Of the `constants`. An undetermined one has an infinite variance, and NaN beside it."""
        loadings = self.loadings[: len(self.constants)]
        errors = np.array([constant.standard_error for constant in self.constants])
        is_known = np.isfinite(errors)
        with np.errstate(over="ignore", invalid="ignore"):
            covariance = np.where(np.outer(is_known, is_known), loadings @ loadings.T, np.nan)
            np.fill_diagonal(covariance, errors**2)
        return covariance

    @property
    def rounded_constants(self) -> list[Constant]:
        """Each with its letter in `form`, and the standard error that it would have if fitted."""
        first, letters = len(self.constants), self.form._names[-len(self.loadings) :]
        errors = np.hypot.reduce(self.loadings, axis=1, initial=0).tolist()
        return [
            Constant(value=value, standard_error=errors[k], name=letters[k])
            for k, value in enumerate(self.rounded, first)
        ]

    @property
    def aic(self) -> float:
        return 2 * self._n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n_rows) * self._n_parameters - 2 * self.log_likelihood

    @property
    def lettered(self) -> Formula:
        """With the constants as their names, and the rounded numbers as they are."""
        first = len(self.form.columns) - len(self.rounded)
        return Formula(self._at(np.array(self.rounded)), self.form.columns[:first])

    def values(self, X: np.ndarray, labels: Sequence[Hashable] = ()) -> np.ndarray:
        """Given the rows' group `labels`, a known group has its own constants."""
        values = run(self._at(self._parameters), X)
        for rows, curve in self.by_group(labels):
            values[rows] = curve.values(X[rows])
        return values

    @property
    def slopes(self) -> list[Formula]:
        """The curve's derivative in each parameter, as a central difference."""
        parameters, spreads = self._parameters, np.hypot.reduce(self.loadings, axis=1, initial=0)
        sizes = np.fmax(np.abs(parameters), spreads)
        steps = _STEP * np.where(sizes > 0, sizes, 1)
        return [
            Formula(
                ("div", "sub", *self._at(parameters + d), *self._at(parameters - d), 2 * step),
                self.form.columns[: len(self.form.columns) - len(parameters)],
            )
            for d, step in zip(np.diag(steps), steps.tolist(), strict=True)
        ]

    def errors(self, X: np.ndarray) -> np.ndarray:
        """The standard error of the curve at each row, by the delta method."""
        slopes = np.array([run(slope._program, X) for slope in self.slopes]).reshape(
            len(self.loadings), len(X)
        )
        with np.errstate(all="ignore"):
            return np.hypot.reduce(slopes.T @ self.loadings, axis=1, initial=0)

    def reach(self, level: float = 0.95) -> float:
        """The half-width of an interval, in standard errors."""
        from scipy import special

        return float(special.stdtrit(self.freedom, (1 + level) / 2))

    def band(
        self,
        X: np.ndarray,
        level: float = 0.95,
        *,
        of_curve: bool = False,
        sigma: np.ndarray | None = None,
        errors: np.ndarray | None = None,
        labels: Sequence[Hashable] = (),
    ) -> np.ndarray:
        """(rows, 2): the interval for a new measurement, or with `of_curve` for the curve itself.

        `sigma` has the new rows' error bars, with NaN for a row that has none. `errors` are the
        curve's standard errors, if they are known from elsewhere. Rows are of a new group, unless
        their `labels` are known.
        """
        if self.per_group:
            ends = self.of_new_group(level).band(X, level, of_curve=of_curve, sigma=sigma)
            for rows, curve in self.by_group(labels):
                bars = None if sigma is None else sigma[rows]
                ends[rows] = curve.band(X[rows], level, of_curve=of_curve, sigma=bars)
            return ends
        values, noise = self.values(X), self.noise
        with np.errstate(all="ignore"):
            sizes = 0.0 if of_curve else noise.sizes_given(values, sigma) * noise.widening(level)
            spread = np.hypot(self.errors(X) if errors is None else errors, sizes)
            steps = np.outer(spread * self.reach(level), [-1, 1])
            if noise.kind != "relative":
                return values[:, None] + steps
            shares = steps / np.hypot(values, noise.floor)[:, None]
            return noise.floor * np.sinh(np.arcsinh(values / noise.floor)[:, None] + shares)

    def to_json(self) -> dict[str, Any]:
        return {
            "form": self.form.to_json(),
            "constants": [constant.to_json() for constant in self.constants],
            "rounded": list(self.rounded),
            "loadings": self.loadings.tolist(),
            "noise": asdict(self.noise),
            "freedom": self.freedom if math.isfinite(self.freedom) else None,
            "n_rows": self.n_rows,
            "log_likelihood": self.log_likelihood,
            "n_noise_parameters": self.n_noise_parameters,
            "name": self.name,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            form=Formula.from_json(data["form"]),
            constants=tuple(map(Constant.from_json, data["constants"])),
            rounded=tuple(map(float, data["rounded"])),
            loadings=np.array(data["loadings"], np.float64, ndmin=2)[: len(data["loadings"])],
            noise=Noise(**data["noise"]),
            freedom=math.inf if data["freedom"] is None else float(data["freedom"]),
            n_rows=int(data["n_rows"]),
            log_likelihood=float(data["log_likelihood"]),
            n_noise_parameters=int(data["n_noise_parameters"]),
            name=data["name"],
        )

    @property
    def _n_parameters(self) -> int:
        return self.n_fitted + self.n_noise_parameters

    @property
    def _parameters(self) -> np.ndarray:
        return np.array([*(constant.value for constant in self.constants), *self.rounded])

    def _at(self, parameters: np.ndarray) -> Program:
        """With these numbers for the last columns of `form`."""
        first = len(self.form.columns) - len(parameters)
        numbers = {Variable(first + k): value for k, value in enumerate(parameters.tolist())}
        return tuple(numbers.get(node, node) for node in self.form._program)  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class Rival:
    """Another formula that the data support, and how far it is behind the chosen one."""

    expression: Any  # a `Formula`; with more than two classes, a tuple of them
    name: str | None = None  # of a named form
    nats: float  # its odds against the chosen formula are exp(-nats)
    curve: CurveFit | None = None  # if it is a law for a number
