"""What gpq has to know about an algorithm, and what it takes from a fitted estimator."""

import inspect
import math
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from scipy.special import logit

from gpq.engine._budget import TracePoint
from gpq.engine._curve_fit import CurveFit
from gpq.engine._errors import InputError
from gpq.engine.expression._formula import Formula
from gpq.service._records import Facts, Json, RunSpec
from gpq.service._text import unknown
from gpq.service.models._model import ReadableModel

if TYPE_CHECKING:
    import pandas as pd

_SEED = "random_state"
# A forest can be unanimous, and one such miss would make its log loss infinite.
_LEAST_PROBABILITY = 1e-15


class Job(NamedTuple):
    """What a run does. The steps are named, so that a worker imports only those that it needs."""

    read: str  # snapshot → data
    run: str  # (spec, data[, the model before, or a search's monitor]) → result


FIT = Job("gpq.service.study._dataset:Dataset.from_snapshot", "gpq.service.runs._fitting:run_fit")


@dataclass(frozen=True)
class FrontFormula:
    """A model on the size-accuracy front."""

    formulas: tuple[Formula, ...]
    train_loss: float | None = None
    curve: CurveFit | None = None  # of a law
    tau: float | None = None


@dataclass(frozen=True, kw_only=True)
class Fitted:
    output: Callable[["pd.DataFrame"], np.ndarray]  # for encoded rows, on the scale of the link
    # Makes the model, given its `frame`. Without it, the run is stored as a recipe.
    readable: Callable[..., ReadableModel] | None = None
    on_link_scale: bool = True  # False for a margin, which only ranks rows
    counts_constants: bool = False  # whether a formula's numbers are all that was fitted
    baseline_survival: float | None = None  # by the horizon, if a published model brings its own
    front: Sequence[FrontFormula] = ()
    trace: Sequence[TracePoint] = ()
    facts: Facts = field(default_factory=Facts)


def predictions(estimator: Any) -> Fitted:
    """For a black box whose `predict` is on the scale of the link."""
    return Fitted(output=estimator.predict)


def probabilities(estimator: Any) -> Fitted:
    bounds = _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY

    def log_odds(X: "pd.DataFrame") -> np.ndarray:
        chances = estimator.predict_proba(X).clip(*bounds)
        if chances.shape[1] == 2:
            return logit(chances[:, 1])
        return np.log(chances[:, 1:] / chances[:, :1])

    return Fitted(output=log_odds)


@dataclass(frozen=True)
class Algorithm:
    name: str  # in a grid
    kinds: Sequence[str]  # the tasks that it serves, or "distance" or "plan"
    estimator: str  # by name, so that only the algorithms in use are imported
    export: Callable[[Any], Fitted] = predictions
    revision: int = 1  # raise it whenever the same parameters and seed would give another result
    fixed: Json = field(default_factory=dict)  # parameters that a grid cannot set
    # Parameters that came after a release. At their defaults they are no part of a run's identity.
    added: Collection[str] = ()
    job: Job = FIT
    iterations: str | None = None  # the parameter that counts a chain's runs
    compiles: Json = field(default_factory=dict)  # arguments of `_compile`, for its kernels alone
    # For each parameter that needs further kernels once it is set, the arguments that give those.
    compiles_for: Mapping[str, Json] = field(default_factory=dict)
    many_classes: bool = False  # whether it takes more than two
    # Under multiple imputation, it is fitted to the stack of the copies, or its terms are refitted
    # on each. Without either, its training rows are filled as new rows are.
    pools: Literal["stack", "coefficients"] | None = None
    is_one_score: bool = False  # then the hazards of competing events follow from that score too
    contrasts: bool = False  # whether every column of categories needs a reference category
    # A parameter's value that belongs to another task, and that task.
    misplaced: Mapping[tuple[str, str], str] = field(default_factory=dict)
    package: str | None = None  # with its version, for an estimator from outside gpq

    @cached_property
    def estimator_class(self) -> Any:
        return pkgutil.resolve_name(self.estimator)

    @cached_property
    def parameters(self) -> list[str]:
        """Those that a grid can set."""
        return [name for name in self._defaults if name != _SEED and name not in self.fixed]

    def refusal(self, name: str) -> str | None:
        """Why a grid cannot set this parameter of the estimator, if there is more to say."""
        return f"`{_SEED}` comes from the grid: set `seed` in its place." if name == _SEED else None

    def validate(self, given: Json) -> Json:
        """The parameters, checked, and in one spelling: a run's identity rests on them."""
        from gpq.engine._estimators import check_parameters

        self._check_names(given)
        for (name, value), task in self.misplaced.items():
            if given.get(name) == value:
                raise InputError(
                    f'In place of {name} = "{value}", set the dataset\'s `task` to "{task}".'
                )
        merged = {**self._defaults, **given, **self.fixed}
        if self.takes_knowledge and isinstance(bounds := merged.get("bounds"), dict):
            merged["bounds"] = {name: _with_infinity_as_text(ends) for name, ends in bounds.items()}
        params = {name: normalised(name, value) for name, value in merged.items() if name != _SEED}
        try:
            check_parameters(self.estimator_class(**params))
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(str(error)) from error
        unused = {name for name in self.added if params.get(name) == self._defaults.get(name)}
        return {name: value for name, value in params.items() if name not in unused}

    def _check_names(self, given: Json) -> None:
        from gpq.engine._estimators import accepts_booleans

        for name, value in given.items():
            if name not in self.parameters:
                raise InputError(self.refusal(name) or unknown("parameter", name, self.parameters))
            # To Python, and so to scikit-learn's checks, true is the integer 1.
            if isinstance(value, bool) and not accepts_booleans(self.estimator_class, name):
                raise InputError(f"`{name}` cannot be true or false.")

    def takes(self, argument: str) -> bool:
        """Whether the estimator's `fit` has this argument."""
        return argument in inspect.signature(self.estimator_class.fit).parameters

    @property
    def heeds_sigma(self) -> bool:
        """Whether error bars reach the fit, as they are or as weights."""
        return self.takes("sample_weight")

    @property
    def takes_knowledge(self) -> bool:
        return not self.package and "guesses" in self.parameters

    @property
    def is_resumable(self) -> bool:
        """Whether it is a search that saves checkpoints, and that `gpq resume` takes."""
        return "warm_start" in self.fixed

    def takes_many_classes(self, params: Json) -> bool:
        return self.many_classes

    def build(self, params: Json, seed: int) -> Any:
        seeding = {_SEED: seed} if _SEED in self._defaults else {}
        return self.estimator_class(**params, **seeding)

    def fitted(self, estimator: Any, parts: Sequence["pd.DataFrame"]) -> Fitted:
        """`parts` are the training rows and the test rows, on which a formula may be checked."""
        return self.export(estimator)

    def prepare(self, settings: Collection[str] | None = None) -> None:
        """Import and compile, for runs that set these parameters, or any."""
        from gpq.engine._estimators import Estimator

        if issubclass(self.estimator_class, Estimator):
            self.estimator_class._compile(**self.compiles)
            for name, arguments in self.compiles_for.items():
                if settings is None or name in settings:
                    self.estimator_class._compile(**arguments)

    @cached_property
    def _defaults(self) -> Json:
        return self.estimator_class().get_params(deep=False)


def _with_infinity_as_text(ends: Any) -> Any:
    """JSON has no number for it."""
    if not isinstance(ends, list):
        return ends
    return [str(end) if end in (math.inf, -math.inf) else end for end in ends]


def normalised(name: str, value: Any) -> Any:
    """A parameter's value as plain JSON, in which 1.0 is 1."""
    match value:
        case float() if not math.isfinite(value):
            raise InputError(f"`{name}` must be finite, not {value}.")
        case float() if value.is_integer() and abs(value) < 2**63:
            return int(value)
        case int() if abs(value) >= 2**63:
            raise InputError(f"`{name}` is too large.")
        case None | str() | int() | float():
            return value
        case list() | tuple():
            return [normalised(name, item) for item in value]
        case dict():
            return {key: normalised(name, item) for key, item in value.items()}
    raise InputError(f"`{name}` cannot be a {type(value).__name__}.")


def is_as_given(spec: RunSpec) -> bool:
    """Whether the run's formula is the user's, with no coefficient fitted."""
    return spec.algorithm == "formula" and not spec.params.get("rescale")
