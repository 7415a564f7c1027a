"""An estimator of scikit-learn or a plug-in: what it is given, and what gpq takes from it."""

import os
import random
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._parsing import parse
from gpq.service._process import thread_pools
from gpq.service._records import RESERVED_PARAMETERS, Facts, Json
from gpq.service.models._model import StoredFormula
from gpq.service.runs._algorithm import Algorithm, normalised
from gpq.service.runs._fitted import Fitted, FrontFormula, probabilities
from gpq.service.runs._installed import installed

if TYPE_CHECKING:
    import pandas as pd

# How far a formula may be from `predict`, as shares of the predictions' spread and of their size.
# That allows for a library that computes in single precision.
_OF_SPREAD, _OF_SIZE = 1e-3, 1e-6
_SURE_LOG_ODDS = 20.0  # beyond it, a probability has too few digits left to compare
_STDOUT = 1


class ExternalEstimator:
    """Gets plain arrays, since libraries differ in the column names that they refuse."""

    def __init__(self, estimator: Any, seed: int, *, classifies: bool) -> None:
        self.estimator, self.classifies, self._seed = estimator, classifies, seed

    def fit(
        self,
        X: "pd.DataFrame",
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.utils.validation import has_fit_parameter

        extras = {} if sample_weight is None else {"sample_weight": sample_weight.copy()}
        is_one_a_row = groups is not None and groups.size == len(y)  # a pair has two
        if groups is not None and is_one_a_row and has_fit_parameter(self.estimator, "groups"):
            extras["groups"] = groups.flatten()
        self.y, self.weights = y, sample_weight
        with self._contained() as caught:
            self.estimator.fit(_copy(X), y.astype(int if self.classifies else float), **extras)
        self.converged = not any(
            issubclass(warning.category, ConvergenceWarning) for warning in caught
        )

    def predict(self, X: "pd.DataFrame") -> np.ndarray:
        return self._call("predict", X).reshape(len(X))

    def predict_proba(self, X: "pd.DataFrame") -> np.ndarray:
        return self._call("predict_proba", X)

    def margin(self, X: "pd.DataFrame") -> np.ndarray:
        has_margin = hasattr(self.estimator, "decision_function")
        return self._call("decision_function" if has_margin else "predict", X).reshape(len(X))

    def _call(self, method: str, X: "pd.DataFrame") -> np.ndarray:
        with self._contained():
            return np.array(getattr(self.estimator, method)(_copy(X)), dtype=np.float64)

    @contextmanager
    def _contained(self) -> Iterator[list[warnings.WarningMessage]]:
        """On one thread, with seeded global generators, and with nothing printed among results."""
        states, stdout = (random.getstate(), np.random.get_state()), os.dup(_STDOUT)
        with (
            Path(os.devnull).open("w") as nowhere,
            redirect_stdout(nowhere),
            thread_pools().limit(limits=1),
            warnings.catch_warnings(record=True, action="always") as caught,
        ):
            os.dup2(nowhere.fileno(), _STDOUT)
            random.seed(self._seed)
            np.random.seed(self._seed)
            try:
                yield caught
            finally:
                os.dup2(stdout, _STDOUT)
                os.close(stdout)
                random.setstate(states[0])
                np.random.set_state(states[1])


def _copy(X: "pd.DataFrame") -> np.ndarray:
    return np.array(X, dtype=np.float64, order="C")


def _as_fitted(external: ExternalEstimator, parts: Sequence["pd.DataFrame"]) -> Fitted:
    """With its formula, if that gives its predictions on all `parts`. The first trained it."""
    if not external.classifies:
        box = Fitted(output=external.predict)
    elif hasattr(external.estimator, "predict_proba"):
        box = probabilities(external)
    else:
        box = Fitted(output=external.margin, on_link_scale=False)
    box = replace(box, facts=Facts(converged=None if external.converged else False))
    if (text := getattr(external.estimator, "formula_", None)) is None:
        return box
    formula = _read(text, parts[0])
    limit = _SURE_LOG_ODDS if external.classifies and box.on_link_scale else np.inf
    if formula is None or not all(_agree(formula, box, X, limit) for X in parts if len(X)):
        caution = "wrong formula" if formula else "unreadable formula"
        return replace(box, facts=box.facts._replace(caution=caution))
    return replace(
        box,
        output=formula.evaluate,
        readable=partial(StoredFormula, formulas=(formula,)),
        front=_front(external, formula, parts[0]),
    )


def _read(text: object, training: "pd.DataFrame") -> Formula | None:
    if not isinstance(text, str):
        return None
    try:
        program = parse(text, [f"x{j}" for j in range(training.shape[1])])
    except InputError:
        return None
    return Formula(program, tuple(training.columns), telling_rows(training.to_numpy()))


def _agree(formula: Formula, box: Fitted, X: "pd.DataFrame", limit: float) -> bool:
    ours, theirs = (values.clip(-limit, limit) for values in (formula.evaluate(X), box.output(X)))
    is_defined = np.isfinite(theirs)
    if ours.shape != theirs.shape or (np.isfinite(ours) != is_defined).any():
        return False
    ours, theirs = ours[is_defined], theirs[is_defined]
    spread = theirs.std() if len(theirs) else 0.0
    return np.allclose(ours, theirs, rtol=_OF_SIZE, atol=_OF_SPREAD * spread)


def _front(
    external: ExternalEstimator, chosen: Formula, training: "pd.DataFrame"
) -> list[FrontFormula]:
    """Of the formulas on offer, each that fits the training rows better than all smaller ones."""
    offered = getattr(external.estimator, "front_", ())
    read = [_read(getattr(offer, "formula", offer), training) for offer in offered]

    def loss(formula: Formula) -> float:
        output = formula.evaluate(training)
        with np.errstate(all="ignore"):
            if external.classifies:
                losses = np.logaddexp(0, output) - external.y * output
            else:
                losses = (output - external.y) ** 2
            return np.nan_to_num(np.average(losses, weights=external.weights), nan=np.inf).item()

    scored = [
        (formula.size, loss(formula), formula)
        for formula in filter(None, [*read, chosen] if read else ())
    ]
    front, least = [], float(np.finfo(float).max)
    for _, train_loss, formula in sorted(scored, key=lambda entry: entry[:2]):
        if train_loss < least:
            front.append(FrontFormula((formula,)))
            least = train_loss
    return front


if TYPE_CHECKING:
    import pandas as pd

_SEEDS = ("random_state", "random_seed", "seed")
_THREADS = ("n_jobs", "n_threads", "nthread", "num_threads", "thread_count")
# Some libraries import, evaluate or open what a text names. Plain words can be none of that,
_PLAIN_WORDS = re.compile(r"[A-Za-z0-9][A-Za-z0-9_, -]{0,200}|[-+*/^]")
# unless the parameter itself asks for a place or for code.
_ASKS_FOR_CODE = re.compile(
    r"memory|cache|path|file|dir$|directory|folder|url|host|module|import$|command|callback|"
    r"estimator",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class OutsideAlgorithm(Algorithm):
    """A run stores only the parameters that differ from the defaults of its `package`."""

    found_class: Any = None

    @cached_property
    def estimator_class(self) -> Any:
        return self.found_class

    @cached_property
    def parameters(self) -> list[str]:
        taken = {*_SEEDS, *_THREADS, *RESERVED_PARAMETERS}
        return [name for name in self._defaults if name not in taken]

    def refusal(self, name: str) -> str | None:
        if name in _SEEDS:
            return f"`{name}` comes from the grid: set `seed` at its top."
        if name in _THREADS:
            return f"`{name}` is always 1, as runs go side by side. See `--workers`."
        return None

    def validate(self, given: Json) -> Json:
        from gpq.engine._estimators import check_parameters

        self._check_names(given)
        # To scikit-learn, 1 may be a count where 1.0 is a share, so a number keeps its type.
        params = {k: v for k, v in given.items() if repr(v) != repr(self._defaults[k])}
        for name, value in params.items():
            normalised(name, value)  # refuses what is no JSON
            self._check_inert(name, value)
        try:
            check_parameters(self._unfitted(params))
        except Exception as error:
            raise InputError(str(error)) from error
        return params

    def takes_many_classes(self, params: Json) -> bool:
        return hasattr(self._unfitted(params), "predict_proba")

    def build(self, params: Json, seed: int) -> ExternalEstimator:
        """Checks again, since the parameters come from a database."""
        chosen = dict.fromkeys(_SEEDS, seed) | dict.fromkeys(_THREADS, 1)
        settled = {name: value for name, value in chosen.items() if name in self._defaults}
        estimator = self._unfitted({**self.validate(params), **settled})
        return ExternalEstimator(estimator, seed, classifies="classification" in self.kinds)

    def fitted(self, estimator: ExternalEstimator, parts: Sequence["pd.DataFrame"]) -> Fitted:
        return _as_fitted(estimator, parts)

    def prepare(self, settings: Collection[str] | None = None) -> None:
        """Finding it has imported it."""

    def _unfitted(self, params: Json) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return self.estimator_class(**params)

    def _check_inert(self, name: str, value: Any) -> None:
        from gpq.engine._estimators import listed_texts

        match value:
            case str() if value in listed_texts(self.estimator_class, name):
                pass
            case str() if _ASKS_FOR_CODE.search(name):
                raise InputError(
                    f"`{name}` cannot be text: a grid names no files, code or other estimators. "
                    "Write a plug-in that sets it."
                )
            case str() if not _PLAIN_WORDS.fullmatch(value):
                raise InputError(
                    f"`{name}` cannot be {value!r:.80}: text for an outside estimator is plain "
                    "words, so that it names no file or code. Write a plug-in that sets it."
                )
            case list():
                for item in value:
                    self._check_inert(name, item)
            case dict():
                for key, item in value.items():
                    self._check_inert(name, key)
                    self._check_inert(f"{name}.{key}", item)

    @cached_property
    def _defaults(self) -> Json:
        return self._unfitted({}).get_params(deep=False)


@cache
def outside_algorithm(name: str) -> OutsideAlgorithm | None:
    if (found := installed(name)) is None:
        return None
    kind, package = found
    methods = "fit", "predict", "get_params"
    if not (isinstance(kind, type) and all(hasattr(kind, method) for method in methods)):
        raise InputError(
            f"{name!r} of {package} is no estimator. Its entry point must name a class with "
            "`fit`, `predict` and `get_params`."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            example = kind()
        example.get_params(deep=False)
    except Exception as error:
        raise InputError(
            f"{name!r} cannot be made from plain parameters ({error}). A grid cannot nest "
            "estimators: write a plug-in that builds it."
        ) from error
    task = "classification" if _classifies(example) else "regression"
    return OutsideAlgorithm(name, [task], name, revision=3, package=package, found_class=kind)


def _classifies(estimator: Any) -> bool:
    from sklearn.base import ClassifierMixin, is_classifier

    return (
        isinstance(estimator, ClassifierMixin)
        or hasattr(estimator, "predict_proba")
        or getattr(estimator, "_estimator_type", None) == "classifier"
        or (hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator))
    )
