"""The table of a run's best formula of each size."""

import math
from collections.abc import Callable, Iterator, Sequence

from gpq.service._records import Json, StoredRun
from gpq.service.models._model import ReadableModel
from gpq.service.outcomes._outcome import Metric
from gpq.service.reports._document import Block, Note, Table, number
from gpq.service.reports.sections._laws import loss_meaning

_FEWEST_DIGITS, _MOST_DIGITS = 3, 9


def front_blocks(
    run: StoredRun, facts: Json, front: Sequence[tuple[Json, ReadableModel]], score: Metric
) -> Iterator[Block]:
    # The run's row counts tell a non-finite test score from the lack of test rows.
    entries = [{"n_test": facts.get("n_test"), **entry} for entry, _ in front]
    train, test = ([score.of(entry, part) for entry in entries] for part in ("train", "test"))
    spell = _significant if score.is_ratio else number
    digits = _telling(train, spell)
    columns = {"size": [str(entry["size"]) for entry in entries]}
    losses = [entry.get("train_loss", math.nan) for entry in entries]
    has_loss = run.spec.kind == "regression" and not all(
        math.isnan(loss) or math.isclose(loss, own, rel_tol=1e-6)
        for loss, own in zip(losses, train, strict=True)
    )
    has_loss |= run.spec.kind != "regression" and not all(map(math.isnan, losses))
    if has_loss:
        columns["train loss"] = [
            _significant(own, _telling(losses, _significant)) for own in losses
        ]
    columns[f"train {score.label}"] = [spell(own, digits) for own in train]
    if facts.get("n_test") or not score.is_ratio:
        columns[f"test {score.label}"] = [spell(own, digits) for own in test]
    columns["formula, rounded"] = ["; ".join(f.text() for f in own.formulas) for _, own in front]
    rows = list(zip(*columns.values(), strict=True))
    yield Table(list(columns), rows, ">" * (len(columns) - 1) + "<")
    if has_loss:
        yield Note(f"The search was judged by the train loss: {loss_meaning(run, facts)}.")


def _significant(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return number(value)
    return f"{value:z#.{digits}g}".removesuffix(".")


def _telling(values: Sequence[float], spell: Callable[[float, int], str]) -> int:
    """The fewest digits that tell as many of the values apart as the most would."""
    counts = {
        digits: len({spell(value, digits) for value in values})
        for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1)
    }
    return max(counts, key=lambda digits: counts[digits])
