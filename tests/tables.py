"""A file as a dataset, by the path that every command takes."""

from pathlib import Path

from gpq.service.grid._loading import load_dataset
from gpq.service.grid._specification import DatasetEntry


def dataset_of(path, **keys):
    keys = {"target": "y", "task": "regression", **keys}
    return load_dataset(DatasetEntry(path=str(path), **keys), Path()).dataset
