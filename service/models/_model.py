"""The kinds of stored model. A new kind is listed in `KINDS`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._curve_fit import Constant, CurveFit, Noise, Rival
from gpq.engine._front import Item
from gpq.engine.expression._formula import Formula, doubtful_rows
from gpq.engine.expression._program import Variable
from gpq.engine.sparse._pattern_model import Pattern, PatternModel
from gpq.service._records import Json
from gpq.service.models._law import curve_json, read_curve, read_rival, rival_json
from gpq.service.models._terms import split_terms
from gpq.service.outcomes._outcome import Link
from gpq.service.study._dataset import Column
from gpq.service.study._encoding import Encoding, Feature

MODEL_FORMAT = 1
_PROBES, _PROBED_ROWS = np.array([0, 0.3, 0.7, 1]), 16
TermBody = Formula | Pattern  # what a coefficient multiplies


@dataclass(frozen=True, kw_only=True)
class ModelFrame:
    """All that surrounds a model's arithmetic."""

    target: str
    encoding: Encoding
    link: Link
    features: Sequence[Formula] = ()  # constructed from the encoded columns
    # For a distance between patients: the training patients' lowest and highest encoded features.
    cohort_ranges: Sequence[Sequence[float]] | None = None

    @property
    def left(self) -> Formula | None:
        """The target as the left side of an equation, if a formula gives the target itself."""
        return None if self.link.meaning else Formula((Variable(0),), (self.target,))

    @property
    def fills_json(self) -> Json:
        return (
            {"fills": [vars(fill) for fill in self.encoding.fills]} if self.encoding.fills else {}
        )

    def formula(self, data: Json) -> Formula:
        """If it was stored without a number of digits to print, a typical row decides that."""
        formula = Formula.from_json(data)
        if "digits" in data:
            return formula
        typical = [Column(f.name, "number", np.full(1, np.nan)) for f in self.encoding.inputs]
        return formula._rounded_for(self.encoding.apply(typical))


@dataclass(frozen=True, kw_only=True)
class StoredModel(ABC):
    keys: ClassVar[Sequence[str]]  # the JSON of this kind of model, and of no other, has one

    frame: ModelFrame

    @property
    def extrapolates(self) -> bool:
        """Whether it claims to hold far outside its training rows, as a law does."""
        return False

    @property
    def used_inputs(self) -> set[int]:
        """The positions of the encoding's inputs that the model needs."""
        return set(range(len(self.frame.encoding.inputs)))

    @property
    def used_features(self) -> list[Feature]:
        inputs = self.frame.encoding.inputs
        return [inputs[position] for position in sorted(self.used_inputs)]

    @classmethod
    @abstractmethod
    def from_json(cls, frame: ModelFrame, data: Json) -> "StoredModel": ...

    @abstractmethod
    def content_json(self) -> Json: ...

    def to_json(self) -> Json:
        frame = self.frame
        data: dict[str, Any] = {
            "format": MODEL_FORMAT,
            "target": frame.target,
            "encoding": frame.encoding.to_json(),
            **frame.link.to_json(),
            **frame.fills_json,
        }
        if frame.cohort_ranges is not None:
            data["ranges"] = frame.cohort_ranges
        if frame.features:
            data["features"] = [feature.to_json() for feature in frame.features]
        return data | dict(self.content_json())


@dataclass(frozen=True, kw_only=True)
class ReadableModel(StoredModel):
    """A model that is stored whole, so that it needs no refit."""

    formulas: tuple[Formula, ...] = ()  # one for each of the link's `outputs`, if it has any

    @abstractmethod
    def output(self, X: np.ndarray) -> np.ndarray:
        """For the encoded rows, on the scale of the link."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def text(self) -> str:
        """The exact model."""

    @property
    @abstractmethod
    def variables(self) -> dict[int, str]:
        """The encoded columns that it uses: each one's position, and its name in `python`."""

    @abstractmethod
    def python(self) -> list[str]:
        """A Python expression for each column of the output."""

    @cached_property
    def sums(self) -> list[tuple[float, dict[TermBody, float]]]:
        """For each column of the output: its intercept, and the coefficient of each term."""
        found = []
        for parts in map(split_terms, self.formulas):
            weights: dict[TermBody, float] = {}
            for term in parts.terms:
                weights[term.body] = weights.get(term.body, 0.0) + term.coefficient
            found.append((parts.intercept or 0.0, weights))
        return found

    def linear_columns(self, X: np.ndarray) -> set[int]:
        """The encoded columns along whose range in these rows the output is a line."""
        rows, found = X[:: 1 + len(X) // _PROBED_ROWS], set()
        for column in self.variables:
            probes = np.tile(rows, (len(_PROBES), 1))
            probes[:, column] = np.repeat(
                X[:, column].min() + np.ptp(X[:, column]) * _PROBES, len(rows)
            )
            outputs = self.output(probes).reshape(len(_PROBES), -1)
            line = outputs[0] + np.outer(_PROBES, outputs[-1] - outputs[0])
            if np.allclose(outputs, line, rtol=1e-9, atol=1e-9 * np.abs(line).max()):
                found.add(column)
        return found

    @property
    def used_inputs(self) -> set[int]:
        return self.frame.encoding.inputs_of(self.variables)

    def doubtful_rows(self, X: np.ndarray) -> np.ndarray:
        """Those on which the model is not known to be defined."""
        return np.zeros(len(X), dtype=bool)


@dataclass(frozen=True, kw_only=True)
class StoredFormula(ReadableModel):
    """One formula, or with more than two classes one for each class but the reference."""

    keys: ClassVar[Sequence[str]] = "expression", "expressions"

    domain: np.ndarray | None = None  # (columns, 2): the box on which it is proven to be defined
    curve: CurveFit | None = None  # of a law
    bare_constants: Sequence[Constant] | None = None  # all that earlier releases stored of a law
    noise: Noise | None = None  # as the search for a number took it to be
    rivals: Sequence[Rival] = ()

    @classmethod
    def from_json(cls, frame: ModelFrame, data: Json) -> Self:
        formulas = tuple(map(frame.formula, data.get("expressions") or [data["expression"]]))
        curve = read_curve(data, columns := formulas[0].columns)
        is_bare = "constants" in data and not curve
        return cls(
            frame=frame,
            formulas=formulas,
            domain=np.array(data["domain"]) if "domain" in data else None,
            curve=curve,
            bare_constants=[*map(Constant.from_json, data["constants"])] if is_bare else None,
            noise=curve.noise if curve else Noise(**data["noise"]) if "noise" in data else None,
            rivals=[read_rival(rival, columns) for rival in data.get("rivals", ())],
        )

    def content_json(self) -> Json:
        first, *others = (formula.to_json() for formula in self.formulas)
        optional = {
            "domain": None if self.domain is None else self.domain.tolist(),
            "noise": asdict(self.noise) if self.noise and not self.curve else None,
            "rivals": list(map(rival_json, self.rivals)) or None,
        }
        return {
            **{key: value for key, value in optional.items() if value is not None},
            **curve_json(self.curve),
            **({"expressions": [first, *others]} if others else {"expression": first}),
        }

    @property
    def constants(self) -> Sequence[Constant] | None:
        """Of a law: those that were fitted."""
        return self.curve.constants if self.curve else self.bare_constants

    @property
    def extrapolates(self) -> bool:
        return self.constants is not None

    @property
    def n_fitted(self) -> int:
        """A law's round numbers, such as the 2 of a square, do not count."""
        if self.constants is not None:
            return self.curve.n_fitted if self.curve else len(self.constants)
        return sum(isinstance(node, float) for part in self.formulas for node in part._program)

    def output(self, X: np.ndarray) -> np.ndarray:
        return evaluate_all(self.formulas, X)

    @property
    def size(self) -> int:
        return sum(formula.size for formula in self.formulas)

    @property
    def text(self) -> str:
        return f"[{', '.join(self.python())}]" if self.formulas[1:] else str(self.formulas[0])

    @property
    def variables(self) -> dict[int, str]:
        return dict(sorted(pair for part in self.formulas for pair in part._variables.items()))

    def python(self) -> list[str]:
        return list(map(str, self.formulas))

    def doubtful_rows(self, X: np.ndarray) -> np.ndarray:
        return np.any([doubtful_rows(part, self.domain, X) for part in self.formulas], axis=0)


@dataclass(frozen=True, kw_only=True)
class StoredPoints(StoredFormula):
    """A formula that is a line in the total of its items' points."""

    keys = ("points",)

    items: Sequence[Item] = ()

    @classmethod
    def from_json(cls, frame: ModelFrame, data: Json) -> Self:
        items = [Item(**item) for item in data["points"]]
        return replace(super().from_json(frame, data), items=items)

    def content_json(self) -> Json:
        return {**super().content_json(), "points": [item._asdict() for item in self.items]}

    def linear_columns(self, X: np.ndarray) -> set[int]:
        return set()  # a row has an item's points, or it has none


def curve_per_group(model: StoredModel | None) -> CurveFit | None:
    """The model's curve, if it was fitted with `per_group`."""
    curve = model.curve if isinstance(model, StoredFormula) else None
    return curve if curve and curve.per_group else None


def evaluate_all(formulas: Sequence[Formula], X: ArrayLike) -> np.ndarray:
    """A vector for one formula, and otherwise a column for each."""
    values = [formula.evaluate(X) for formula in formulas]
    return np.column_stack(values) if values[1:] else values[0]


def term_values(terms: Sequence[TermBody], X: np.ndarray) -> np.ndarray:
    """(rows, 1 + terms), starting with a column of ones."""
    values = (
        t.evaluate(X) if isinstance(t, Formula) else np.all([f.holds(X) for f in t.factors], axis=0)
        for t in terms
    )
    return np.column_stack([np.ones(len(X)), *values])


@dataclass(frozen=True, kw_only=True)
class StoredPatterns(ReadableModel):
    keys = ("patterns",)

    patterns: PatternModel

    @classmethod
    def from_json(cls, frame: ModelFrame, data: Json) -> Self:
        return cls(frame=frame, patterns=PatternModel.from_json(data["patterns"]))

    def content_json(self) -> Json:
        return {"patterns": self.patterns.to_json()}

    def output(self, X: np.ndarray) -> np.ndarray:
        return self.patterns.evaluate(X)

    @cached_property
    def sums(self) -> list[tuple[float, dict[TermBody, float]]]:
        return [(self.patterns.intercept, {p: p.coefficient for p in self.patterns.patterns})]

    @property
    def size(self) -> int:
        return self.patterns.size

    @property
    def text(self) -> str:
        return str(self.patterns)

    @property
    def variables(self) -> dict[int, str]:
        used = {factor.column for pattern in self.patterns.patterns for factor in pattern.factors}
        return {position: f"x{position}" for position in sorted(used)}

    def python(self) -> list[str]:
        if not self.patterns.patterns:
            return [repr(self.patterns.intercept)]
        return [re.sub(r"X\[:, (\d+)\]", r"x\1", self.patterns.python())]


@dataclass(frozen=True, kw_only=True)
class Recipe(StoredModel):
    """A black box, which is fitted again from its run. A few outputs tell if the refit is true."""

    keys = ("sample",)

    training_rows: Sequence[int]
    outputs: Sequence[Any]  # for each row a number, None, or a list of them

    @classmethod
    def from_json(cls, frame: ModelFrame, data: Json) -> Self:
        sample = data["sample"]
        return cls(
            frame=frame, training_rows=sample["training_rows"], outputs=sample["predictions"]
        )

    def content_json(self) -> Json:
        return {"sample": {"training_rows": self.training_rows, "predictions": self.outputs}}


KINDS: list[type[StoredModel]] = [StoredPoints, StoredFormula, StoredPatterns, Recipe]
