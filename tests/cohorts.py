"""R's own cohorts and fits, and a fit of gpq's to set beside them."""

import io
import json
import subprocess

import pandas as pd
from servers import find_binary

MGUS = """d <- with(mgus2, data.frame(age, sex, mspike, hgb,
    time = ifelse(pstat == 0, futime, ptime), status = ifelse(pstat == 0, 2*death, 1)))"""


def in_r(code):
    """The data frame that the code ends with."""
    script = f"library(survival); write.csv({{{code}}}, row.names = FALSE, na = '')"
    found = subprocess.run(
        [find_binary("Rscript"), "-"], input=script, capture_output=True, text=True
    )
    assert not found.returncode, found.stderr
    return pd.read_csv(io.StringIO(found.stdout))


def fitted(command, arguments):
    """The run's id, and its JSON."""
    run = command(f"fit {arguments}").stdout.split()[1][:-1]
    return run, json.loads(command(f"show {run} --format json").stdout)


def predicted(command, run, table):
    table.to_csv("new.csv", index=False)
    return pd.read_csv(io.StringIO(command(f"predict {run} new.csv").stdout))
