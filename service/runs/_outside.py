"""Estimators of scikit-learn and of plug-ins: finding them, fitting them, and their formulas.

A name from a grid is only ever looked up among those that are installed, and never imported.
"""

import ast
import hashlib
import os
import random
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib import metadata
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._parsing import parse
from gpq.service._process import thread_pools
from gpq.service._records import RESERVED_PARAMETERS, Facts, Json
from gpq.service._text import listing
from gpq.service.models._model import StoredFormula
from gpq.service.runs._algorithm import Algorithm, Fitted, FrontFormula, normalised, probabilities

ENTRY_POINTS = "gpq.algorithms"
SKLEARN = "sklearn:"
_providers = cache(metadata.packages_distributions)


def _installed(name: str) -> tuple[Any, str] | None:
    """The class, and the names and versions of all that decides its results."""
    if name.startswith(SKLEARN):
        found = _sklearn_classes().get(name)
        return (found, _sklearn_package()) if found else None
    if not (offers := _entry_points().select(name=name)):
        return None
    entry, *others = offers
    if others:
        owners = listing(offer.dist.name for offer in offers if offer.dist)
        raise InputError(f"the packages {owners} all offer {name!r}. Uninstall all but one.")
    try:
        return entry.load(), _package_of(entry)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name!r} cannot be loaded from {_package_of(entry)}: {type(error).__name__}: "
            f"{error}. Install that package again, with what it needs."
        ) from error


def installed_names(like: str) -> list[str]:
    """For suggestions: scikit-learn's many names only where `like` may mean one of them."""
    means_sklearn = ":" in like or like.startswith("sklearn") or like[:1].isupper()
    return [*(e.name for e in _entry_points()), *(_sklearn_classes() if means_sklearn else ())]


def installed_packages() -> list[str]:
    """Every `package` for which this process can compute runs. It imports no plug-in."""
    by_module = {(entry.dist and entry.dist.name, entry.module): entry for entry in _entry_points()}
    return sorted({_sklearn_package(), *map(_package_of, by_module.values())})


@cache
def _sklearn_classes() -> Mapping[str, Any]:
    from sklearn.utils import all_estimators

    return {SKLEARN + name: found for name, found in all_estimators(["regressor", "classifier"])}


def _sklearn_package() -> str:
    return f"scikit-learn {metadata.version('scikit-learn')}"


@cache
def _entry_points() -> metadata.EntryPoints:
    return metadata.entry_points(group=ENTRY_POINTS)


def _package_of(entry: metadata.EntryPoint) -> str:
    """The plug-in, what it requires beyond gpq's needs, and the package that has the class."""
    assert entry.dist
    plugin, module = _canonical(entry.dist.name), entry.module.partition(".")[0]
    names = {*_requirements(entry.dist)} - {"gpq", *_requirements(metadata.distribution("gpq"))}
    names |= {*map(_canonical, _providers().get(module, ()))}
    versions = [f"{plugin} {entry.dist.version}"]
    for name in sorted(names - {plugin}):
        found = next(iter(metadata.distributions(name=name)), None)
        versions += [f"{name} {found.version}"] if found else []
    checksum = _code_checksum(module, plugin)
    return ", ".join(versions) + (f", code {checksum}" if checksum else "")


def _code_checksum(module: str, plugin: str) -> str | None:
    """Of the plug-in's modules and the loose ones that they import: an edit changes no version."""
    contents, waiting, seen = [], {module}, {"gpq", "__main__", *sys.stdlib_module_names}
    while waiting := waiting - seen:
        seen.add(name := min(waiting))
        if {*map(_canonical, _providers().get(name, ()))} - {plugin}:
            continue  # a library, which has a version
        for file in _module_files(name):
            with suppress(OSError, SyntaxError, ValueError):  # loading it will give the cause
                contents.append(file.read_bytes().replace(b"\r\n", b"\n"))
                waiting |= _imported(contents[-1]) if file.suffix == ".py" else set()
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:12] if contents else None


def _module_files(name: str) -> list[Path]:
    try:
        spec = find_spec(name)  # of a top-level name, which imports nothing
    except (ImportError, ValueError):
        return []
    if spec is None or spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec and spec.origin else []
    found = (file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*"))
    suffixes = {*all_suffixes()} - {".pyc"}
    return sorted(file for file in found if file.suffix in suffixes)


def _imported(source: bytes) -> set[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _requirements(distribution: metadata.Distribution) -> Iterator[str]:
    for line in distribution.requires or ():
        if "extra" not in line.partition(";")[2]:
            yield _canonical(re.split(r"[^\w.-]", line, maxsplit=1)[0])


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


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
        X: pd.DataFrame,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.utils.validation import has_fit_parameter

        extras = {} if sample_weight is None else {"sample_weight": sample_weight.copy()}
        takes_groups = has_fit_parameter(self.estimator, "groups")
        if takes_groups and groups is not None and groups.size == len(y):  # a pair has two
            extras["groups"] = groups.flatten()
        self.y, self.weights = y, sample_weight
        with self._contained() as caught:
            self.estimator.fit(_copy(X), y.astype(int if self.classifies else float), **extras)
        self.converged = not any(issubclass(w.category, ConvergenceWarning) for w in caught)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self._call("predict", X).reshape(len(X))

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self._call("predict_proba", X)

    def margin(self, X: pd.DataFrame) -> np.ndarray:
        has_margin = hasattr(self.estimator, "decision_function")
        return self._call("decision_function" if has_margin else "predict", X).reshape(len(X))

    def _call(self, method: str, X: pd.DataFrame) -> np.ndarray:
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


def _copy(X: pd.DataFrame) -> np.ndarray:
    return np.array(X, dtype=np.float64, order="C")


def _as_fitted(external: ExternalEstimator, parts: Sequence[pd.DataFrame]) -> Fitted:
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


def _read(text: object, training: pd.DataFrame) -> Formula | None:
    if not isinstance(text, str):
        return None
    try:
        program = parse(text, [f"x{j}" for j in range(training.shape[1])])
    except InputError:
        return None
    return Formula(program, tuple(training.columns), telling_rows(training.to_numpy()))


def _agree(formula: Formula, box: Fitted, X: pd.DataFrame, limit: float) -> bool:
    ours, theirs = (values.clip(-limit, limit) for values in (formula.evaluate(X), box.output(X)))
    is_defined = np.isfinite(theirs)
    if ours.shape != theirs.shape or (np.isfinite(ours) != is_defined).any():
        return False
    ours, theirs = ours[is_defined], theirs[is_defined]
    spread = theirs.std() if len(theirs) else 0.0
    return np.allclose(ours, theirs, rtol=_OF_SIZE, atol=_OF_SPREAD * spread)


def _front(
    external: ExternalEstimator, chosen: Formula, training: pd.DataFrame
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

    scored = [(f.size, loss(f), f) for f in filter(None, [*read, chosen] if read else ())]
    front, least = [], float(np.finfo(float).max)
    for _, train_loss, formula in sorted(scored, key=lambda entry: entry[:2]):
        if train_loss < least:
            front.append(FrontFormula((formula,)))
            least = train_loss
    return front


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

    def fitted(self, estimator: ExternalEstimator, parts: Sequence[pd.DataFrame]) -> Fitted:
        return _as_fitted(estimator, parts)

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
    if (found := _installed(name)) is None:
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
