"""The table of outcomes. A new outcome is a module and an entry here."""

import pandas as pd

from gpq.engine._errors import GpqError, InputError
from gpq.service._wording import unknown
from gpq.service.datasets._dataset import Dataset
from gpq.service.datasets._schema import Schema, build_dataset
from gpq.service.outcomes._classification import CLASSIFICATION
from gpq.service.outcomes._counts import COUNT
from gpq.service.outcomes._outcome import Outcome
from gpq.service.outcomes._regression import REGRESSION
from gpq.service.outcomes._survival import SURVIVAL

OUTCOMES = {outcome.task: outcome for outcome in (REGRESSION, CLASSIFICATION, SURVIVAL, COUNT)}


def outcome_named(task: str) -> Outcome:
    """For a task that the user gave."""
    if task not in OUTCOMES:
        raise InputError(f"`task`: {unknown('task', task, OUTCOMES)}")
    return OUTCOMES[task]


def outcome_of(dataset: Dataset) -> Outcome:
    if dataset.task not in OUTCOMES:
        raise GpqError(f"The task {dataset.task!r} needs a newer gpq.")
    return OUTCOMES[dataset.task]


def read_dataset(table: pd.DataFrame, schema: Schema, where: str) -> tuple[Dataset, list[str]]:
    """The table as a study's task reads it, and notes on what the user might not expect."""
    return build_dataset(table, schema, outcome_named(str(schema.task)).columns, where)
