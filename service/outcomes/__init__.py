"""What is predicted, and how it is scored. A new outcome is a module and an entry here."""

import pandas as pd

from gpq.engine._errors import GpqError, InputError
from gpq.service.outcomes._classification import CLASSIFICATION
from gpq.service.outcomes._counts import COUNT
from gpq.service.outcomes._outcome import Outcome
from gpq.service.outcomes._regression import REGRESSION
from gpq.service.outcomes._survival import SURVIVAL
from gpq.service.study._building import build_dataset
from gpq.service.study._dataset import Dataset
from gpq.service.study._schema import Schema

OUTCOMES = {outcome.task: outcome for outcome in (REGRESSION, CLASSIFICATION, SURVIVAL, COUNT)}


def outcome_of(dataset: Dataset) -> Outcome:
    if dataset.task not in OUTCOMES:
        raise GpqError(f"The task {dataset.task!r} needs a newer gpq.")
    return OUTCOMES[dataset.task]


def read_dataset(table: pd.DataFrame, schema: Schema, where: str) -> tuple[Dataset, list[str]]:
    """The table as a study's task reads it, and notes on what the user might not expect."""
    rules = OUTCOMES[str(schema.task)].columns
    for key in filter(schema.sets, Schema.model_fields):
        tasks = [f'"{task}"' for task, outcome in OUTCOMES.items() if key in outcome.columns.keys]
        if tasks and key not in rules.keys:
            raise InputError(f"{where}: `{key}` needs task = {' or '.join(tasks)}.")
    return build_dataset(table, schema, rules, where)
