"""All that `predict` does with a row, as steps in no particular language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from gpq.engine.expression._formula import Formula
from gpq.engine.expression._printing import identifiers
from gpq.engine.expression._program import Node, Variable, fold
from gpq.service._records import StoredRun
from gpq.service.exports._expressions import call
from gpq.service.models._inputs import describe_inputs
from gpq.service.models._model import (
    ReadableModel,
    StoredPatterns,
    StoredPoints,
    TermBody,
    curve_per_group,
)
from gpq.service.models._terms import Term, split_terms
from gpq.service.outcomes._outcome import ExportedColumn, Expression
from gpq.service.study._encoding import Feature, Fill
from gpq.service.tables._cells import NO_NUMBER, TRUTH_KEYS, as_number, unique_keys
from gpq.service.tables._names import cased_unit, loose, tidy

_TERMS_IN_A_STEP = 40  # every program limits the length or the depth of an expression
_TRUTH = {key: word for word, key in TRUTH_KEYS.items()}
SPACES = "\n\r\t\xa0\u202f"  # for programs that have to replace each by name


@dataclass(frozen=True, kw_only=True)
class Input:
    """How a cell becomes the number that the steps know as `name`."""

    name: str
    feature: Feature
    header: str  # the column's name as the training file has it
    cased: str  # the end of its name whose case counts, such as a unit
    missing: Sequence[str]  # the labels that mean missing
    fill: float | None  # None leaves the row without a prediction
    limits: tuple[float, float] | None  # a number beyond them gets no prediction
    is_exposure: bool = False
    gap: str | None = None  # if the steps need it, their name for 1 if the cell is missing, else 0

    def missing_numbers(self, below: float) -> list[float]:
        """Those of `missing` that are numbers, as far as a program can hold their size."""
        return [x for x in map(as_number, self.missing) if x is not None and abs(x) < below]

    @property
    def exact(self) -> dict[str, int]:
        """The code for each category's text, once its white space is single spaces."""
        levels = enumerate(self.feature.levels)
        return {form: code for code, level in levels for form in _accent_forms(tidy(level))}

    @property
    def by_lower_case(self) -> dict[str, int]:
        """For cells that match no category exactly. A cell that matches none here is unknown."""
        words = {_TRUTH.get(key, key): code for key, code in self._by_key.items()}
        return {
            form + stop: code
            for word, code in words.items()
            if as_number(word) is None
            for form in _accent_forms(word)
            for stop in ("", ".")
        }

    @property
    def by_value(self) -> dict[float, int]:
        values = {as_number(key): code for key, code in self._by_key.items()}
        return {
            value: code for value, code in values.items() if value is not None and abs(value) < 1e15
        }

    @property
    def _by_key(self) -> dict[str, int]:
        codes = {level: code for code, level in enumerate(self.feature.levels)}
        return {key: codes[level] for key, level in unique_keys(self.feature.levels).items()}


def _accent_forms(text: str) -> list[str]:
    """R, SQL and spreadsheets cannot join an accent to its letter, so they get both forms."""
    return list(dict.fromkeys([text, unicodedata.normalize("NFD", text)]))


class ExportedFormula(NamedTuple):
    """One of the model's formulas."""

    meaning: str
    step: str
    intercept: float
    terms: Sequence[tuple[str, Expression]]  # each as it is printed, and its value


class Calculation:
    """It starts with the encoded `columns`. `add_outputs` completes it from the formulas."""

    def __init__(self, run: StoredRun, model: ReadableModel) -> None:
        self._model, self._encoding, target = model, model.frame.encoding, model.frame.target
        self.title = f"The model of gpq run {run.id} ({run.spec.algorithm}) for {target!r}"
        self.title += ", with the mean constants of the groups" * bool(curve_per_group(model))
        self._taken: set[str] = set()
        self._copies: Counter[str] = Counter()
        self.inputs: list[Input] = []
        self.steps: dict[str, Expression] = {}  # each uses only inputs and earlier steps
        self.sums: list[ExportedFormula] = []
        self.outputs: list[ExportedColumn] = []
        inputs = self._encoding.inputs
        self._spellings = Counter(loose(feature.name) for feature in inputs)
        filled = self._encoding.inputs_of(fill.column for fill in self._encoding.fills)
        used = sorted(model.used_inputs)
        self._cells = {at: self._input(inputs[at], flags_gaps=at in filled) for at in used}
        self.columns = {position: self._column(position) for position in model.variables}
        gaps = {at: str(cell.gap) for at, cell in zip(used, self.inputs, strict=True)}
        self.columns |= {
            fill.column: self._filled(fill, gaps[self._encoding.origin(fill.column).inputs[0]])
            for fill in self._encoding.fills
        }

    @property
    def comments(self) -> list[str]:
        inputs = describe_inputs(self._model)
        return [
            self.title,
            *(f"{output.heading}: {output.meaning}" for output in self.outputs),
            "The model is untested outside these values of its columns:",
            *(f"  {name!r}: {valid}; if missing, {fill}" for name, valid, fill in inputs),
        ]

    def add_sums(self) -> list[str]:
        """The step that holds each formula, as the sum of its terms."""
        frame = self._model.frame
        for (meaning, _), (intercept, terms) in zip(frame.link.outputs, self._terms(), strict=True):
            total: Expression = intercept
            for count, (_, term) in enumerate(terms, 1):
                total = call("add", total, term)
                if count % _TERMS_IN_A_STEP == 0:
                    total = self.step("subtotal", total)
            meaning, step = meaning.removeprefix(", ") or frame.target, self.step("formula", total)
            self.sums.append(ExportedFormula(meaning, step, intercept, terms))
        return [total.step for total in self.sums]

    def add_outputs(self, formulas: Sequence[str]) -> None:
        self.outputs += self._model.frame.link.exported(self._model.frame.target, formulas, self)

    def step(self, stem: str, value: Expression) -> str:
        self.steps[name := self._new_name(stem)] = value
        return name

    def exposure(self, column: str) -> str:
        return self._input(Feature(column, "number", [], 1.0), is_exposure=True)

    def product(self, term: TermBody) -> Expression:
        if isinstance(term, Formula):
            return fold(term._program, self._node)
        value: Expression = 1.0
        for factor in term.factors:
            holds = call("above", self.columns[factor.column], float(factor.cutpoint))
            value = call("mul", value, holds if factor.above else call("sub", 1.0, holds))
        return value

    def _terms(self) -> list[tuple[float, list[tuple[str, Expression]]]]:
        if isinstance(self._model, StoredPatterns):
            terms = [
                (f"{p.coefficient:.4g} if {p.label}", call("mul", p.coefficient, self.product(p)))
                for p in self._model.patterns.patterns
            ]
            return [(self._model.patterns.intercept, terms)]

        def label(term: Term) -> str:
            name = "points" if isinstance(self._model, StoredPoints) else term.primes and term.name
            return f"{term.coefficient:.4g}*{name}" if name else term.whole.text()

        return [
            (
                parts.intercept or 0.0,
                [(label(t), self.product(t.whole)) for t in parts.terms],
            )
            for parts in map(split_terms, self._model.formulas)
        ]

    def _node(self, node: Node, *operands: Expression) -> Expression:
        if isinstance(node, Variable):
            if node.position not in self.columns:  # a category that only an interval needs
                self.columns[node.position] = self._column(node.position)
            return self.columns[node.position]
        return call(node, *operands) if isinstance(node, str) else node

    def _input(self, feature: Feature, is_exposure: bool = False, flags_gaps: bool = False) -> str:
        missing = self._encoding.missing_labels(feature.name)
        has_namesake = self._spellings[loose(feature.name)] > 1
        if feature.kind == "number":
            missing += tuple(sorted(NO_NUMBER.difference(missing)))
        self.inputs.append(
            Input(
                name=self._new_name(_slug(feature.name)),
                feature=feature,
                header=self._encoding.headers.get(feature.name, feature.name),
                cased=feature.name if has_namesake else cased_unit(feature.name),
                missing=missing,
                fill=float(feature.typical) if self._encoding.impute and not is_exposure else None,
                limits=None if self._model.extrapolates else feature.limits,
                is_exposure=is_exposure,
                gap=self._new_name(f"gap_{_slug(feature.name)}") if flags_gaps else None,
            )
        )
        return self.inputs[-1].name

    def _column(self, position: int) -> str:
        """A column of the encoded matrix."""
        inputs, level, is_gap = self._encoding.origin(position)
        if level is None and not inputs[1:]:
            return self._cells[inputs[0]]
        value, *other = (
            self._cells[at] if level is None else call("equals", self._cells[at], float(level))
            for at in inputs
        )
        if other and is_gap:
            value = call("abs", call("sub", value, *other))
        elif other:
            value = call("div", call("add", value, *other), 2.0)
        return self.step(_slug(self._encoding.names[position]), value)

    def _filled(self, fill: Fill, gap: str) -> str:
        total: Expression = float(fill.intercept)
        for weight, at in zip(fill.weights, fill.predictors, strict=True):
            total = call("add", total, call("mul", float(weight), self.columns[at]))
        total = call("exp", total) if fill.is_log else total
        total = call("min", call("max", total, float(fill.low)), float(fill.high))
        if fill.values:
            mean, total = self.step("mean", total), float(fill.values[0])
            for cut, (a, b) in zip(fill.cuts, pairwise(fill.values), strict=True):
                total = call("add", total, call("mul", float(b - a), call("above", mean, cut)))
        seen = call("mul", call("sub", 1.0, gap), self.columns[fill.column])
        name = f"filled_{_slug(self._encoding.names[fill.column])}"
        return self.step(name, call("add", seen, call("mul", gap, total)))

    def _new_name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._copies[stem] += 1
            name = f"{stem}_{self._copies[stem] + 1}"
        self._taken.add(name)
        return name


def _slug(column: str) -> str:
    """A name that every language takes, and that none of them has reserved."""
    return "x_" + re.sub(r"[^a-z0-9]+", "_", identifiers([column])[0].lower()).strip("_")[:40]
