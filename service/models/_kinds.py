"""The kinds of stored model. A new kind is a class and an entry in `KINDS`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._front import Constant
from gpq.engine.expression._formula import Formula, doubtful_rows
from gpq.engine.sparse._pattern_model import PatternModel
from gpq.service._records import Json
from gpq.service.models._stored_model import Frame, ReadableModel, StoredModel


@dataclass(frozen=True, kw_only=True)
class StoredFormula(ReadableModel):
    key = "expression"

    formula: Formula
    domain: np.ndarray | None = None  # (columns, 2): the box on which it is proven to be defined
    constants: Sequence[Constant] | None = None  # of a law: those that were fitted

    @classmethod
    def from_json(cls, frame: Frame, data: Json) -> Self:
        domain = np.array(data["domain"]) if "domain" in data else None
        constants = list(map(_read_constant, data["constants"])) if "constants" in data else None
        formula = frame.formula(data[cls.key])
        return cls(frame=frame, formula=formula, domain=domain, constants=constants)

    def _own_json(self) -> Json:
        domain = {} if self.domain is None else {"domain": self.domain.tolist()}
        law = {} if self.constants is None else {"constants": [*map(_stored, self.constants)]}
        return {**domain, **law, self.key: self.formula.to_json()}

    @property
    def extrapolates(self) -> bool:
        return self.constants is not None

    @property
    def n_fitted(self) -> int:
        """A law's round numbers, such as the 2 of a square, do not count."""
        if self.constants is not None:
            return len(self.constants)
        return sum(isinstance(node, float) for node in self.formula._program)

    def output(self, X: np.ndarray) -> np.ndarray:
        return self.formula.evaluate(X)

    @property
    def size(self) -> int:
        return self.formula.size

    @property
    def text(self) -> str:
        return str(self.formula)

    @property
    def variables(self) -> dict[int, str]:
        return self.formula._variables

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    def python(self) -> list[str]:
        return [self.text]

    def doubtful_rows(self, X: np.ndarray) -> np.ndarray:
        return doubtful_rows(self.formula, self.domain, X)


def _stored(constant: Constant) -> Json:
    error = constant.standard_error
    return {**vars(constant), "standard_error": error if math.isfinite(error) else None}


def _read_constant(data: Json) -> Constant:
    error = data["standard_error"]
    return Constant(
        value=float(data["value"]),
        standard_error=math.inf if error is None else float(error),
        unit=str(data["unit"]),
        name=str(data["name"]),
    )


@dataclass(frozen=True, kw_only=True)
class StoredFormulas(ReadableModel):
    """A formula for each class but the reference."""

    key = "expressions"

    members: tuple[Formula, ...]
    domain: np.ndarray | None = None

    @classmethod
    def from_json(cls, frame: Frame, data: Json) -> Self:
        domain = np.array(data["domain"]) if "domain" in data else None
        return cls(frame=frame, members=tuple(map(frame.formula, data[cls.key])), domain=domain)

    def _own_json(self) -> Json:
        domain = {} if self.domain is None else {"domain": self.domain.tolist()}
        return {**domain, self.key: [formula.to_json() for formula in self.members]}

    def output(self, X: np.ndarray) -> np.ndarray:
        return evaluate(self.members, X)

    @property
    def size(self) -> int:
        return sum(formula.size for formula in self.members)

    @property
    def text(self) -> str:
        return f"[{', '.join(self.python())}]"

    @property
    def variables(self) -> dict[int, str]:
        return dict(sorted(pair for own in self.members for pair in own._variables.items()))

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.members

    def python(self) -> list[str]:
        return list(map(str, self.members))

    def doubtful_rows(self, X: np.ndarray) -> np.ndarray:
        return np.any([doubtful_rows(own, self.domain, X) for own in self.members], axis=0)


Expression = Formula | tuple[Formula, ...]  # a tuple for more than two classes


def evaluate(expression: Expression, X: ArrayLike) -> np.ndarray:
    if isinstance(expression, Formula):
        return expression.evaluate(X)
    return np.column_stack([formula.evaluate(X) for formula in expression])


def stored_expression(
    expression: Expression,
    domain: np.ndarray | None = None,
    constants: Sequence[Constant] | None = None,
    *,
    frame: Frame,
) -> ReadableModel:
    if isinstance(expression, Formula):
        return StoredFormula(frame=frame, formula=expression, domain=domain, constants=constants)
    return StoredFormulas(frame=frame, members=expression, domain=domain)


@dataclass(frozen=True, kw_only=True)
class StoredPatterns(ReadableModel):
    key = "patterns"

    patterns: PatternModel

    @classmethod
    def from_json(cls, frame: Frame, data: Json) -> Self:
        return cls(frame=frame, patterns=PatternModel.from_json(data[cls.key]))

    def _own_json(self) -> Json:
        return {self.key: self.patterns.to_json()}

    def output(self, X: np.ndarray) -> np.ndarray:
        return self.patterns.evaluate(X)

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

    key = "sample"

    training_rows: Sequence[int]
    outputs: Sequence[Any]  # for each row a number, None, or a list of them

    @classmethod
    def from_json(cls, frame: Frame, data: Json) -> Self:
        sample = data[cls.key]
        return cls(
            frame=frame, training_rows=sample["training_rows"], outputs=sample["predictions"]
        )

    def _own_json(self) -> Json:
        return {self.key: {"training_rows": self.training_rows, "predictions": self.outputs}}


KINDS: list[type[StoredModel]] = [StoredFormula, StoredFormulas, StoredPatterns, Recipe]
