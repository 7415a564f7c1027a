"""A grid's method entries → one checked method for each combination of a sweep."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from gpq.engine._errors import InputError
from gpq.engine._scores import decades_of
from gpq.service._records import INNER_FOLDS, Json, PlannedRun, RunSpec, combinations, settings_of
from gpq.service._text import listing, unknown
from gpq.service.grid._specification import TASKS, Grid, MethodEntry, located
from gpq.service.outcomes._regression import has_relative_loss
from gpq.service.runs._algorithm import Algorithm
from gpq.service.runs._knowledge import (
    COLUMN_PARAMETERS,
    KNOWLEDGE,
    check_form_fits,
    check_groups,
    check_knowledge,
    check_names,
    encoded_knowledge,
)
from gpq.service.runs._outside import installed_names
from gpq.service.runs._table import ALGORITHMS, algorithm_of, algorithms_named
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Encoding

MAX_CANDIDATES = 1000  # each is fitted several times within a single run
_KINDS = (*TASKS, "plan")


class Method(NamedTuple):
    name: str
    kind: str
    algorithm: str
    params: Json
    predictors: tuple[str, ...] | None = None  # None for all of the dataset's

    def narrowed(self, dataset: Dataset) -> Dataset:
        """With only the method's predictors. The rows stay, and so do their splits."""
        if self.predictors is None:
            return dataset
        # The columns of pairs end in _a and _b.
        names = [
            column.name[:-2] if dataset.pairing else column.name for column in dataset.features
        ]
        for name in self.predictors:
            if name not in names:
                problem = unknown("predictor", name, dict.fromkeys(names))
                raise InputError(f"method {self.name!r}: `predictors`: {problem}")
        kept = {*self.predictors}
        return replace(
            dataset,
            features=tuple(itertools.compress(dataset.features, (name in kept for name in names))),
            reference={name: level for name, level in dataset.reference.items() if name in kept},
        )

    def with_units(self, units: Mapping[str, str], target: str) -> "Method":
        """They are parameters, so that they change no run of a method that cannot use them."""
        if not (units and self.row.takes_knowledge):
            return self
        of_predictors = {name: unit for name, unit in units.items() if name != target}
        return self._replace(
            params={**self.params, "units": of_predictors, "target_units": units.get(target)}
        )

    @property
    def row(self) -> Algorithm:
        return algorithms_named(self.algorithm)[self.kind]

    @property
    def is_per_group(self) -> bool:
        return self.row.takes_knowledge and any(
            p.get("per_group") for p in _candidates(self.params)
        )

    @property
    def n_runs(self) -> int:
        counter = self.row.iterations
        return self.params[counter] if counter else 1

    def runs(
        self, dataset: str, repeat: int, *, snapshot: str, split: Json | None, seed: int
    ) -> Iterator[PlannedRun]:
        """One run, or a chain whose links do not depend on its length, so that it can grow."""
        counter = self.row.iterations
        after = None
        for iteration in range(1, self.n_runs + 1) if counter else [None]:
            spec = RunSpec(
                kind=self.kind,
                algorithm=self.algorithm,
                revision=self.row.revision,
                params={**self.params, counter: iteration} if counter else self.params,
                snapshot=snapshot,
                split=split,
                seed=seed,
                after=after,
            )
            yield PlannedRun(
                dataset=dataset, method=self.name, repeat=repeat, spec=spec, iteration=iteration
            )
            after = spec.key


def _candidates(params: Json) -> list[Json]:
    """The estimator's parameters: one set, or each that tuning chooses from."""
    return [{**settings_of(params), **choice} for choice in combinations(params.get("tune", {}))]


def most_seconds(spec: RunSpec) -> float | None:
    """A run's time limit, or about the time of its default budget of work, if it has either."""
    from gpq.engine._budget import USUAL_SECONDS

    limits = [
        USUAL_SECONDS if _has_default_budget(spec, params) else params.get("max_seconds") or 0
        for params in _candidates(spec.params)
    ]
    if spec.package or not all(limits):
        return None
    return max(limits) + INNER_FOLDS * sum(limits) * bool(spec.tune)


def has_default_budget(spec: RunSpec) -> bool:
    """Then `most_seconds` is an estimate, and no limit."""
    return any(_has_default_budget(spec, params) for params in _candidates(spec.params))


def _has_default_budget(spec: RunSpec, params: Json) -> bool:
    if spec.package or "max_seconds" not in params or algorithm_of(spec).iterations:
        return False
    return not any(params[key] for key in ("max_seconds", "max_generations", "max_evaluations"))


def count_methods(entry: MethodEntry) -> int:
    return math.prod(len(values) for values in entry.sweep.values())


def check_algorithms(entries: Sequence[MethodEntry], where: str) -> None:
    """A misspelt name shows before any table is read."""
    for number, entry in enumerate(entries, 1):
        with located(f"{where}: [[methods]] {number}"):
            if algorithms_named(entry.algorithm).keys().isdisjoint(_KINDS):
                valid = [name for kind in _KINDS for name in ALGORITHMS[kind]]
                valid += installed_names(entry.algorithm)
                raise InputError(unknown("algorithm", entry.algorithm, valid))


def asked_for(entries: Sequence[MethodEntry]) -> set[str]:
    """The columns that every method names. One that only some name would leak to the others."""

    def names(entry: MethodEntry) -> set[str]:
        given = entry.model_extra or {}
        values = [entry.predictors, *(given.get(key) for key in ("formula", *KNOWLEDGE))]
        texts = [str(x) for v in values if v for x in (v if isinstance(v, list | dict) else [v])]
        formulas = " ".join(str(given.get(key, "")) for key in ("formula", "form", "guesses"))
        return {*texts, *re.findall(r"\w+", formulas)}

    return set.intersection(*map(names, entries))


def tasks_of(entry: MethodEntry, kinds: Sequence[str] = _KINDS) -> list[str]:
    """Those that the method serves. A parameter that only some of them have keeps it to those."""
    rows = algorithms_named(entry.algorithm)
    served = [kind for kind in kinds if kind in rows]
    given = {*(entry.model_extra or ()), *entry.sweep, *entry.tune} - {"predictors"}
    return [kind for kind in served if given <= {*rows[kind].parameters}] or served


def methods_by_kind(
    entries: Sequence[MethodEntry], kinds: Sequence[str], where: str
) -> tuple[dict[str, list[Method]], list[str]]:
    """The methods for each kind of data in a grid, and notes on those that skip some of it."""
    methods: dict[str, list[Method]] = {kind: [] for kind in kinds}
    notes = []
    for number, entry in enumerate(entries, 1):
        place, rows = f"{where}: [[methods]] {number}", algorithms_named(entry.algorithm)
        if not (suited := tasks_of(entry, kinds)):
            served = " and ".join(map(_data_of, tasks_of(entry)))
            raise InputError(
                f"{place}: {entry.algorithm!r} is for {served}. "
                f"For this data, choose from {', '.join(ALGORITHMS[kinds[0]])}."
            )
        if len(suited) < len(kinds):
            served = " and ".join(map(_data_of, suited))
            notes.append(f"{place}: {entry.algorithm!r} runs only on {served}.")
        with located(f"{place} ({entry.algorithm})"):
            for kind in suited:
                methods[kind] += _expand(entry, rows[kind], kind)
    for kind in kinds:
        if not methods[kind]:
            raise InputError(
                f"{where} has no method for {_data_of(kind)}. "
                f"Add one of {', '.join(ALGORITHMS[kind])}."
            )
    return methods, notes


def _objection(algorithm: Algorithm, dataset: Dataset, params: Json | None = None) -> str | None:
    """Why an algorithm of the dataset's task cannot fit it."""
    n_classes = len(dataset.target.levels)
    if n_classes > 2 and not algorithm.takes_many_classes(params or {}):
        reason = "gives no probabilities, so it " * bool(algorithm.package)
        return (
            f"{reason}is for exactly two classes, and {dataset.target.name!r} has "
            f"{n_classes} classes: {listing(dataset.target.levels)}"
        )
    if "weights" in dataset.roles and not algorithm.takes("sample_weight"):
        return "cannot take `weights`"
    return None


def able_algorithms(dataset: Dataset) -> list[str]:
    return [name for name, row in ALGORITHMS[dataset.task].items() if not _objection(row, dataset)]


def check_methods(methods: Sequence[Method], dataset: Dataset, columns: Sequence[str]) -> list[str]:
    """The algorithms and their parameters have to fit the dataset. Gives notes.

    `columns` are all that the file has.
    """
    notes = []
    by_predictors = {method.predictors: method for method in methods}
    encoding = cache(lambda predictors: Encoding.learn(by_predictors[predictors].narrowed(dataset)))
    for method, params in ((m, params) for m in methods for params in _candidates(m.params)):
        if problem := _objection(method.row, dataset, params):
            able = ", ".join(able_algorithms(dataset))
            raise InputError(f"the algorithm {method.algorithm!r} {problem}. Choose from {able}.")
        with located(place := f"method {method.name!r}"):
            if not method.row.package and any(params.get(name) for name in COLUMN_PARAMETERS):
                check_names(params, encoding(method.predictors))
            if params.get("baseline_survival") and not dataset.horizon:
                raise InputError(
                    "`baseline_survival` is by a time. Give that as the dataset's `horizon`."
                )
            if method.row.takes_knowledge:
                _check_outcome(params, dataset)
            if method.row.takes_knowledge and any(map(params.get, KNOWLEDGE)):
                found = _on_knowledge(method.row, params, encoding(method.predictors), columns)
                notes += [f"{place}: {note}." for note in found]
    heedless = [method.name for method in methods if not method.row.heeds_sigma]
    if heedless and "sigma" in dataset.roles:
        notes.append(
            f"method {listing(heedless)} cannot use error bars, so it is fitted without them, and "
            "scored with them."
        )
    weights = dataset.observed.weights
    relative = [method.name for method in methods if has_relative_loss(method.params)]
    if relative and weights is not None and decades_of(weights):
        notes.append(
            f"method {listing(relative)} weights its relative errors, and the weights span "
            "decades. If they are 1/σ², the target's size then counts twice: remove `loss`."
        )
    return list(dict.fromkeys(notes))


def _check_outcome(params: Json, dataset: Dataset) -> None:
    if params.get("per_group"):
        check_groups(dataset)
    if params.get("loss") == "relative" and "sigma" in dataset.roles:
        raise InputError(
            "the dataset's `sigma` already says how large each error may be, so "
            'loss = "relative" cannot be used with it. Remove one of them.'
        )
    if len(dataset.target.levels) > 2 and any((params.get("monotone") or {}).values()):
        raise InputError("`monotone` needs a target of two classes. Remove it, or merge some.")


def _on_knowledge(
    algorithm: Algorithm, params: Json, encoding: Encoding, columns: Sequence[str]
) -> list[str]:
    others = [name for name in columns if name not in encoding.names_by_feature]
    notes = list(check_knowledge(params, encoding, others))
    by_column = encoded_knowledge(params, encoding, encoding)
    if by_column.get("require"):  # a column of categories may take more room than `max_size` has
        algorithm.validate(
            {key: by_column[key] for key in by_column if key in algorithm.parameters}
        )
    if by_column.get("form"):
        check_form_fits(by_column, encoding)
    return notes


def _expand(entry: MethodEntry, algorithm: Algorithm, kind: str) -> Iterator[Method]:
    given = entry.model_extra or {}
    if entry.predictors and "predictors" in entry.sweep:
        raise InputError("'predictors' is both set and swept. Keep one.")
    named = {*given, *entry.sweep, *entry.tune}
    if algorithm.takes_knowledge and named & {"units", "target_units"}:
        raise InputError(
            "units belong to the dataset, the target's too, as in "
            'units = { T = "K", k = "1/s" } under [[datasets]], or --units T=K.'
        )
    for key in given:
        if key in entry.sweep:
            raise InputError(f"{key!r} is both set and swept. Keep one.")
        if key in Grid.model_fields and key not in algorithm.parameters:
            raise InputError(f"`{key}` belongs at the top of the file, above every table.")
        if key in ("sigma", "units") and key not in algorithm.parameters:
            raise InputError(f"`{key}` belongs under [[datasets]].")
        if key not in algorithm.parameters and not algorithm.refusal(key):
            valid = [*algorithm.parameters, *MethodEntry.model_fields]
            raise InputError(unknown("parameter", key, valid))

    for values in itertools.product(*entry.sweep.values()):
        settings = {**given, **dict(zip(entry.sweep, values, strict=True))}
        predictors = _predictors(settings.pop("predictors", entry.predictors), kind)
        params = _validated(algorithm, settings, entry.tune)
        shown = {**settings, **params, "predictors": [*(predictors or ())]}
        swept = ", ".join(f"{key}={_spell(shown[key])}" for key in entry.sweep)
        name = (entry.name or entry.algorithm) + (f" ({swept})" if swept else "")
        yield Method(name, kind, entry.algorithm, params, predictors)


def _validated(algorithm: Algorithm, settings: Json, tune: Mapping[str, list[Any]]) -> Json:
    """A run's parameters. Every candidate of `tune` is checked."""
    package = {"package": algorithm.package} if algorithm.package else {}
    if not tune:
        return {**algorithm.validate(settings), **package}
    if "plan" in algorithm.kinds:
        raise InputError("`tune` is for methods that fit a table. Use `sweep`.")
    for key in tune:
        if key in settings:
            raise InputError(f"{key!r} is tuned, and also set or swept. Keep one.")
        if key in ("predictors", algorithm.iterations):
            raise InputError(f"`{key}` cannot be tuned. Use `sweep`.")
    if math.prod(map(len, tune.values())) > MAX_CANDIDATES:
        raise InputError(
            f"`tune` has more than the limit of {MAX_CANDIDATES:,} combinations. Shorten a list."
        )
    # By their JSON, which tells 1 from 1.0 and can stand for a list.
    spelt: dict[str, dict[str, Any]] = {key: {} for key in tune}
    for choice in combinations(tune):
        params = algorithm.validate({**settings, **choice})
        for key in tune:
            value = params.get(key, choice[key])
            spelt[key][json.dumps(value)] = value
    shared = {key: value for key, value in params.items() if key not in tune}
    return {**shared, "tune": {key: [*values.values()] for key, values in spelt.items()}, **package}


def _predictors(names: object, kind: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    if kind not in TASKS:
        raise InputError("`predictors` is for methods that fit a table.")
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InputError('sweep `predictors` over lists of columns, as in [["a"], ["a", "b"]].')
    return tuple(names)


def _data_of(kind: str) -> str:
    """Where a grid has the data for this kind of run."""
    return "[[cases]]" if kind == "plan" else f'datasets with task = "{kind}"'


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_spell, value))
    return value if isinstance(value, str) else json.dumps(value)
