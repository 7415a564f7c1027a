"""How a model's output becomes a class and its probability."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from gpq.engine.likelihoods._families import Multinomial
from gpq.service._records import Json
from gpq.service.outcomes._link import Link
from gpq.service.outcomes._metric import Forecast

_PREDICT = """
def predict(table):
    output = _output(table)
    labels = np.array({classes!r}, dtype=object)[(output > 0).astype(int)]
    return np.where(np.isnan(output), None, labels)
"""
_PROBABILITY = """

def probability(table):
    {meaning!r}
    return np.exp(-np.logaddexp(0, -_output(table)))
"""
_SOFTMAX = """
CLASSES = {classes!r}  # in the order of the columns of `probability`


def predict(table):
    chances = probability(table)
    labels = np.array(CLASSES, dtype=object)[chances.argmax(axis=1)]
    return np.where(np.isnan(chances).any(axis=1), None, labels)


def probability(table):
    scores = np.insert(_output(table), 0, 0, axis=1)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
"""


@dataclass(frozen=True)
class Margin(Link):
    """The output is above 0 for the positive class, and says no more."""

    classes: tuple[str, ...]  # the negative and the positive label
    latex = r"\mathrm{score}"

    def prediction(self, output: np.ndarray) -> np.ndarray:
        labels = np.array(self.classes, dtype=object)[(output > 0).astype(int)]
        labels[np.isnan(output)] = None
        return labels

    @property
    def meaning(self) -> str:
        return f", above 0 for {self.classes[1]!r}"

    def python(self) -> str:
        return _PREDICT.format(classes=list(self.classes))

    def to_json(self) -> Json:
        return {"classes": self.classes, "log_odds": self.gives_probability}


@dataclass(frozen=True)
class LogOdds(Margin):
    latex = r"\log\frac{p}{1 - p}"

    @property
    def gives_probability(self) -> bool:
        return True

    @property
    def probability_of(self) -> str:
        return f"the probability of {self.classes[1]!r}"

    def forecast(self, output: np.ndarray) -> Forecast:
        return Forecast(output, expit(output))

    @property
    def meaning(self) -> str:
        return f", log-odds of {self.classes[1]!r}"

    def python(self) -> str:
        return super().python() + _PROBABILITY.format(meaning=f"Gives {self.probability_of}.")


@dataclass(frozen=True)
class Softmax(Link):
    """The output has the log-odds of each other class against the first."""

    classes: tuple[str, ...]
    latex = r"\log\frac{p_k}{p_0}"

    @property
    def gives_probability(self) -> bool:
        return True

    def forecast(self, output: np.ndarray) -> Forecast:
        with np.errstate(invalid="ignore"):
            return Forecast(output, Multinomial.probabilities(self._columns(output)))

    def prediction(self, output: np.ndarray) -> np.ndarray:
        scores = Multinomial.with_reference(self._columns(output))
        labels = np.array(self.classes, dtype=object)[scores.argmax(axis=1)]
        labels[np.isnan(scores).any(axis=1)] = None
        return labels

    @property
    def meaning(self) -> str:
        return f", log-odds against {self.classes[0]!r}"

    @property
    def outputs(self) -> list[tuple[str, str]]:
        return [
            (
                f", log-odds of {label!r} against {self.classes[0]!r}",
                self.latex.replace("p_k", f"p_{{{k}}}"),
            )
            for k, label in enumerate(self.classes[1:], 1)
        ]

    @property
    def usage(self) -> str:
        numbered = ", ".join(f"{k} is {label!r}" for k, label in enumerate(self.classes))
        return (
            f"Class {numbered}. A class's probability is proportional to exp(formula), and to 1 "
            "for class 0."
        )

    def python(self) -> str:
        return _SOFTMAX.format(classes=list(self.classes))

    def to_json(self) -> Json:
        return {"classes": self.classes, "log_odds": True}

    def _columns(self, output: np.ndarray) -> np.ndarray:
        return output.reshape(-1, len(self.classes) - 1)  # a table without rows has no shape
