"""An algorithm that is scikit-learn's or a plug-in's, and the values that it may be given."""

import math
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from gpq.engine._errors import InputError
from gpq.service._records import RESERVED_PARAMETERS, Json
from gpq.service._wording import unknown
from gpq.service.algorithms._algorithm import Algorithm
from gpq.service.algorithms._exports import Fitted
from gpq.service.algorithms._guest import Guest, fitted_guest
from gpq.service.algorithms._installed import installed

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
        from gpq.engine._estimators import accepts_booleans, check_parameters

        for name, value in given.items():
            if name not in self.parameters:
                raise InputError(self.refusal(name) or unknown("parameter", name, self.parameters))
            if isinstance(value, bool) and not accepts_booleans(self.estimator_class, name):
                raise InputError(f"`{name}` cannot be true or false.")
        # To scikit-learn, 1 may be a count where 1.0 is a share, so a number keeps its type.
        params = {k: v for k, v in given.items() if repr(v) != repr(self._defaults[k])}
        for name, value in params.items():
            self._check_inert(name, value)
        try:
            check_parameters(self._unfitted(params))
        except Exception as error:
            raise InputError(str(error)) from error
        return params

    def takes_many_classes(self, params: Json) -> bool:
        return hasattr(self._unfitted(params), "predict_proba")

    def build(self, params: Json, seed: int) -> Guest:
        """Checks again, since the parameters come from a database."""
        chosen = dict.fromkeys(_SEEDS, seed) | dict.fromkeys(_THREADS, 1)
        own = {name: value for name, value in chosen.items() if name in self._defaults}
        estimator = self._unfitted({**self.validate(params), **own})
        return Guest(estimator, seed, classifies="classification" in self.kinds)

    def fitted(self, estimator: Guest, parts: Sequence["pd.DataFrame"]) -> Fitted:
        return fitted_guest(estimator, parts)

    def prepare(self, settings: Collection[str] | None = None) -> None:
        """Finding it has imported it."""

    def _unfitted(self, params: Json) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return self.estimator_class(**params)

    def _check_inert(self, name: str, value: Any) -> None:
        from gpq.engine._estimators import listed_texts

        match value:
            case float() if not math.isfinite(value):
                raise InputError(f"`{name}` must be finite, not {value}.")
            case int() if abs(value) >= 2**63:
                raise InputError(f"`{name}` is too large.")
            case int() | float():
                pass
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
            case str():
                pass
            case list():
                for item in value:
                    self._check_inert(name, item)
            case dict():
                for key, item in value.items():
                    self._check_inert(name, key)
                    self._check_inert(f"{name}.{key}", item)
            case _:
                raise InputError(f"`{name}` cannot be a {type(value).__name__}.")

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
    return OutsideAlgorithm(name, [task], name, revision=2, package=package, found_class=kind)


def _classifies(estimator: Any) -> bool:
    from sklearn.base import ClassifierMixin, is_classifier

    return (
        isinstance(estimator, ClassifierMixin)
        or hasattr(estimator, "predict_proba")
        or getattr(estimator, "_estimator_type", None) == "classifier"
        or (hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator))
    )
