"""`gpq serve` as a real process, and its pages as a client without cookies reads them."""

import html
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np
import pandas as pd
import tomli_w

GPQ = Path(sys.executable).with_name("gpq")
NAME, DATASET, METHOD, COLUMN, LABEL, CAUSE = HOSTILE = [
    f"""{word}"'></title><img src=x onerror=alert(1)>&amp;{{{{7*7}}}}%_#?/.."""
    for word in ("name", "data", "method", "column", "label", "cause")
]


def write_study(folder, methods, repeats):
    random = np.random.default_rng(0)
    a, b = random.uniform(1, 3, (2, 60))
    y = 3 * a / b + random.normal(0, 0.1, 60)
    ill = np.where(a + random.normal(0, 0.5, 60) > 2, LABEL, "well")
    pd.DataFrame({COLUMN: a, "b": b, "y": y, "ill": ill}).to_csv(folder / "t.csv", index=False)
    table = {"path": "t.csv", "predictors": [COLUMN, "b"]}
    datasets = [
        {"name": DATASET, "target": "y", "task": "regression", **table},
        {"name": "Classes", "target": "ill", "task": "classification", "positive": LABEL, **table},
    ]
    grid = {"name": NAME, "repeats": repeats, "datasets": datasets, "methods": methods}
    (folder / "g.toml").write_text(tomli_w.dumps(grid))
    return folder / "g.toml"


class Site:
    def __init__(self, address):
        self.address, parts = address, urlsplit(address)
        self.port, (self.token,) = parts.port, parse_qs(parts.query)["token"]

    def fetch(self, target, method="GET", **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, target, headers=headers)
        with connection.getresponse() as answer:
            answer.body = answer.read()
        connection.close()
        answer.text = answer.body.decode(errors="replace")
        return answer

    def get(self, path, code=200, **parameters):
        answer = self.fetch(f"{path}?{urlencode({'token': self.token} | parameters)}")
        assert answer.status == code, answer.text
        return answer.text


def links(page):
    return [html.unescape(link) for link in re.findall(r'(?:href|src)="(/[^"]*)"', page)]


@contextmanager
def serving(database):
    """It must end quietly at SIGTERM, and have said nothing of the token or of an error."""
    command, pipe = [GPQ, "serve", "--port", "0", "--db", database], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield (site := Site(process.stdout.readline().strip()))
        finally:
            process.send_signal(signal.SIGTERM)
            output, messages = process.communicate(timeout=30)
    assert (process.returncode, output) == (0, "")
    assert all(line.startswith(("Serving ", "Note: ")) for line in messages.splitlines()), messages
    assert site.token not in messages
