"""All that `predict` does with a row, as steps in no particular language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpq.engine._errors import InputError
from gpq.engine.expression._printing import identifiers
from gpq.engine.expression._program import Node, Variable, fold
from gpq.service._records import StoredRun
from gpq.service.exports._expressions import Expression, call
from gpq.service.models._model import ReadableModel, StoredPatterns, describe_inputs, split_terms
from gpq.service.models._reading import model_of
from gpq.service.outcomes._outcome import ExportedColumn
from gpq.service.study._dataset import Feature
from gpq.service.tables._cells import NO_NUMBER, TRUTH_KEYS, as_number, unique_keys
from gpq.service.tables._names import tidy

_TERMS_IN_A_STEP = 40  # every program limits the length or the depth of an expression
_TRUTH = {key: word for word, key in TRUTH_KEYS.items()}
SPACES = "\n\r\t\xa0\u202f"  # for programs that have to replace each by name


@dataclass(frozen=True, kw_only=True)
class Input:
    """How a cell becomes the number that the steps know as `name`."""

    name: str
    feature: Feature
    header: str  # the column's name as the training file has it
    missing: Sequence[str]  # the labels that mean missing
    fill: float | None  # None leaves the row without a prediction
    limits: tuple[float, float] | None  # a number beyond them gets no prediction
    is_exposure: bool = False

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


@dataclass(frozen=True, kw_only=True)
class Calculation:
    title: str
    inputs: Sequence[Input]
    steps: Mapping[str, Expression]  # each uses only inputs and earlier steps
    sums: Sequence[ExportedFormula]
    outputs: Sequence[ExportedColumn]
    described_inputs: Sequence[tuple[str, str, str]]

    @property
    def comments(self) -> list[str]:
        return [
            self.title,
            *(f"{output.heading}: {output.meaning}" for output in self.outputs),
            "The model is untested outside these values of its columns:",
            *(
                f"  {name!r}: {valid}; if missing, {fill}"
                for name, valid, fill in self.described_inputs
            ),
        ]


def calculation_of(run: StoredRun, language: str) -> Calculation:
    model = model_of(run)
    if run.result is None:
        raise InputError(f"Run {run.id} is {run.status}, so it has no model. See `gpq status`.")
    if not isinstance(model, ReadableModel):
        use = f"To use it: gpq predict {run.id} FILE" if model else f"See `gpq show {run.id}`."
        raise InputError(
            f"Run {run.id} ({run.spec.algorithm}) has no formula to write as {language}. {use}"
        )
    builder = _Builder(model)
    sums = builder.sums()
    outputs = model.frame.link.exported(model.frame.target, [total.step for total in sums], builder)
    return Calculation(
        title=f"The model of gpq run {run.id} ({run.spec.algorithm}) for {model.frame.target!r}",
        inputs=builder.inputs,
        steps=builder.steps,
        sums=sums,
        outputs=outputs,
        described_inputs=describe_inputs(model),
    )


class _Builder:
    def __init__(self, model: ReadableModel) -> None:
        self._model, self._encoding = model, model.frame.encoding
        self._taken: set[str] = set()
        self._copies: Counter[str] = Counter()
        self.inputs: list[Input] = []
        self.steps: dict[str, Expression] = {}
        self._cells = {
            position: self._input(self._encoding.inputs[position])
            for position in sorted(self._encoding.inputs_of(model.variables))
        }
        self._columns = {position: self._column(position) for position in model.variables}

    def sums(self) -> list[ExportedFormula]:
        sums = []
        for (meaning, _), (intercept, terms) in zip(
            self._model.frame.link.outputs, self._terms(), strict=True
        ):
            total: Expression = intercept
            for count, (_, term) in enumerate(terms, 1):
                total = call("add", total, term)
                if count % _TERMS_IN_A_STEP == 0:
                    total = self.step("subtotal", total)
            meaning = meaning.removeprefix(", ") or self._model.frame.target
            sums.append(ExportedFormula(meaning, self.step("formula", total), intercept, terms))
        return sums

    def step(self, stem: str, value: object) -> str:
        self.steps[name := self._new_name(stem)] = _expression(value)
        return name

    def exposure(self, column: str) -> str:
        return self._input(Feature(column, "number", [], 1.0), is_exposure=True)

    def _terms(self) -> list[tuple[float, list[tuple[str, Expression]]]]:
        if isinstance(self._model, StoredPatterns):
            terms = []
            for pattern in self._model.patterns.patterns:
                value: Expression = pattern.coefficient
                for factor in pattern.factors:
                    holds = call("above", self._columns[factor.column], float(factor.cutpoint))
                    value = call("mul", value, holds if factor.above else call("sub", 1.0, holds))
                terms.append((f"{pattern.coefficient:.4g} if {pattern.label}", value))
            return [(self._model.patterns.intercept, terms)]
        return [
            (
                parts.intercept or 0.0,
                [(t.whole.text(), fold(t.whole._program, self._node)) for t in parts.terms],
            )
            for parts in map(split_terms, self._model.formulas)
        ]

    def _node(self, node: Node, *operands: Expression) -> Expression:
        if isinstance(node, Variable):
            return self._columns[node.position]
        return call(node, *operands) if isinstance(node, str) else node

    def _input(self, feature: Feature, is_exposure: bool = False) -> str:
        missing = self._encoding.missing_labels(feature.name)
        if feature.kind == "number":
            missing += tuple(sorted(NO_NUMBER.difference(missing)))
        self.inputs.append(
            Input(
                name=self._new_name(_slug(feature.name)),
                feature=feature,
                header=self._encoding.headers.get(feature.name, feature.name),
                missing=missing,
                fill=float(feature.typical) if self._encoding.impute and not is_exposure else None,
                limits=None if self._model.extrapolates else feature.limits,
                is_exposure=is_exposure,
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

    def _new_name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._copies[stem] += 1
            name = f"{stem}_{self._copies[stem] + 1}"
        self._taken.add(name)
        return name


def _expression(value: Any) -> Expression:
    """A link writes its operations as plain tuples."""
    return call(value[0], *map(_expression, value[1:])) if type(value) is tuple else value


def _slug(column: str) -> str:
    """A name that every language takes, and that none of them has reserved."""
    return "x_" + re.sub(r"[^a-z0-9]+", "_", identifiers([column])[0].lower()).strip("_")[:40]
