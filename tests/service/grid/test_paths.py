"""Patterns of files, and PMLB's tables."""

import gzip
import json
from pathlib import Path

import pytest
from grids import write_grid

from gpq.engine import InputError
from gpq.service import load_runs, submit

TABLE = "x,target,z\n" + "".join(f"{x},{x * x / 4},{x % 7}\n" for x in range(20))


@pytest.fixture
def runs_of(command):
    def computed(keys, *files):
        for file in map(Path, files):
            file.parent.mkdir(exist_ok=True)
            packed = gzip.compress(TABLE.replace(",", "\t").encode())
            file.write_bytes(packed if file.suffix == ".gz" else TABLE.encode())
        return load_runs(submit(write_grid(keys), workers=1))

    return computed


def target_of(command, run):
    return json.loads(command(f"show {run} --format json").stdout)["model"]["target"]


def test_a_pattern_gives_a_dataset_for_each_file_in_order(runs_of, command):
    runs = runs_of('path = "**/*.csv"\ntarget = -1', "d/b.csv", "d/a.1.csv", "c.csv", "d/.x.csv")
    assert list(runs.dataset) == ["c", "a.1", "b"]
    assert target_of(command, runs.id[0]) == "z"


def test_a_file_may_have_a_patterns_signs_in_its_name(runs_of):
    assert list(runs_of('path = "t[1].csv"\ntarget = "z"', "t[1].csv", "t1.csv").dataset) == [
        "t[1]"
    ]


@pytest.mark.parametrize("path", ["*/*.tsv.gz", "1027_ESL/1027_ESL.tsv.gz"])
def test_pmlb_is_read_as_it_is(runs_of, command, path):
    runs = runs_of(f'path = "{path}"', "1027_ESL/1027_ESL.tsv.gz")
    assert (list(runs.dataset), target_of(command, runs.id[0])) == (["1027_ESL"], "target")


def test_the_limit_is_on_the_unpacked_size(runs_of, monkeypatch):
    limit = len(TABLE) - 1
    assert len(gzip.compress(TABLE.encode())) < limit
    monkeypatch.setattr("gpq.service.tables._files.check_bytes.__defaults__", (limit,))
    with pytest.raises(InputError, match=f"more than the limit of {limit} bytes"):
        runs_of('path = "t.tsv.gz"', "t.tsv.gz")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('path = "*.xlsx"', "no file matches"),
        ('path = "*/t.csv"', "duplicate dataset name 't', for a/t.csv and b/t.csv"),
        ('path = "a/*"\nname = "n"', "Remove `name`"),
        ('source = "sklearn:iris"', "goes only with `path`"),
    ],
)
def test_bad_patterns(runs_of, keys, message):
    with pytest.raises(InputError, match=message):
        runs_of(f"{keys}\ntarget = -1", "a/t.csv", "b/t.csv")
