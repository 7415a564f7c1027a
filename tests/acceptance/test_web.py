"""The web page over HTTP: who may read it, that it changes nothing, and what it lists."""

import html
import json
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from acceptance.sites import CAUSE, DATASET, METHOD, NAME, links, serving, write_study
from commands import invoke, sql
from courses import DATASET as COURSES
from courses import QUICK, courses, save
from grids import write_grid

from gpq.service.store._browsing import ReadOnlyStores
from gpq.service.store._database import DatabaseError

FIXTURES = Path(__file__).parents[1] / "fixtures"
METHODS = [
    {"name": METHOD, "algorithm": "lr"},
    {"name": "logistic", "algorithm": "logistic"},
    {"name": "Trees", "algorithm": "boosting", "n_estimators": 2},
]


@pytest.fixture(scope="module")
def file_site(tmp_path_factory):
    """One server, under which the tests replace the file."""
    file = tmp_path_factory.mktemp("served") / "gpq.db"
    with serving(file) as site:
        site.file = file
        yield site


@pytest.fixture
def site(file_site):
    for file in file_site.file.parent.iterdir():
        file.unlink()
    return file_site


def restore(release, file):
    with closing(sqlite3.connect(file)) as database:
        database.executescript((FIXTURES / f"release_{release}.sql").read_text("utf-8"))
        return database.execute(
            "SELECT min(id) FROM runs GROUP BY kind, status, size > 0"
        ).fetchall()


def test_only_the_holder_of_the_address_may_read(site):
    restore(3, site.file)
    page = site.fetch(f"/?token={site.token}")
    assert "done" in page.text and "Set-Cookie" not in page.headers
    assert (page.headers["Cache-Control"], page.headers["Referrer-Policy"]) == (
        "no-store",
        "no-referrer",
    )
    assert re.match("default-src 'none'(?!.*unsafe)", page.headers["Content-Security-Policy"])
    for link in {*links(page.text), *links(site.get("/run/1")), f"/absent?token={site.token}"}:
        refused = [site.fetch(link.replace(site.token, t)) for t in ("", site.token[:-1], "%C3%A9")]
        refused += [site.fetch(link, Host=host) for host in ("a.example", "localhost.a.example")]
        refused += [site.fetch(link, method) for method in ("POST", "PUT", "DELETE", "OPTIONS")]
        assert [answer.status for answer in refused] == [403] * 3 + [400] * 2 + [405] * 4
        assert all(len(answer.text) < 80 and site.token not in answer.text for answer in refused)
    assert site.fetch(f"/?token={site.token}", "HEAD", Host="localhost:9000").status == 200


def test_bad_addresses_are_explained(site):
    restore(3, site.file)
    for parameters in {"page": "-1"}, {"page": "9" * 30}, {"sort": "id; --"}, {"text": "\0"}:
        site.get("/experiment", 400, **parameters)
    assert "The nearest name" in site.get("/report", 404, name="absent")
    assert "There is no run" in site.get(f"/run/{10**30}", 404)
    site.get("/run/1", 400, size="large")
    site.get("/run/1/model.exe", 404)
    site.file.write_text("no database " * 100)
    assert "not a database" in site.get("/", 503)


def test_a_port_in_use_and_a_laptops_network_are_refused(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in command(f"serve --port {port}", code=2).stderr
        assert "only in gpq's Docker" in command(f"serve --port {port} --in-container", 2).stderr


def test_other_commands_do_without_the_web_framework(tmp_path):
    restore(4, tmp_path / "gpq.db")
    script = """
import sys
from gpq.cli._main import main
for command in "--help", "list", "status":
    main([command], standalone_mode=False)
assert not sys.modules.keys() & {"flask", "waitress", "jinja2", "pandas", "matplotlib"}
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize("release", [1, 2, "4b"])
def test_each_kind_of_run_in_an_older_file_has_a_page(site, release):
    runs = restore(release, site.file)
    before = site.file.read_bytes()
    for (run,) in runs:
        assert f"<h1>Run {run} " in site.get(f"/run/{run}")
    assert site.file.read_bytes() == before and list(site.file.parent.iterdir()) == [site.file]


def test_the_log_of_a_killed_process_is_read_and_left_alone(site, tmp_path):
    restore(4, original := tmp_path / "gpq.db")
    invoke(["db", "upgrade", f"--db={original}"])
    with closing(sqlite3.connect(original, isolation_level=None)) as database:
        database.execute("UPDATE experiments SET name = 'logged ' || name")
        for ending in "", "-wal":
            shutil.copy(f"{original}{ending}", f"{site.file}{ending}")
            shutil.copystat(__file__, f"{site.file}{ending}")  # from before the server's start
    before = site.file.read_bytes()
    assert "logged " in site.get("/")
    assert site.file.read_bytes() == before


def listed(site, **parameters):
    """The ids on all pages, by following the links."""
    page, ids = site.get("/experiment", name=NAME, **parameters), []
    while True:
        ids += map(int, re.findall(r'href="/run/(\d+)', page))
        if not (following := re.search(r'href="([^"]*)">Next<', page)):
            return ids
        page = site.fetch(html.unescape(following[1])).text


def check_runs(site, url, folder):
    assert "No experiments yet" in site.get("/")
    invoke(["submit", str(write_study(folder, METHODS, 14)), "--workers=1", f"--db={url}"])
    lost = "SET seconds = NULL WHERE run_id % 9 = 0"
    sql(url, f"UPDATE places {lost}")
    sql(
        url,
        f"UPDATE runs SET status = 'failed', error = '{CAUSE.replace(chr(39), 2 * chr(39))}', "
        "metrics = NULL, formula = NULL, size = NULL, seconds = NULL WHERE id % 9 = 0",
    )
    runs = json.loads(invoke(["runs", "--format=json", f"--db={url}"]).stdout)
    assert listed(site) == [run["id"] for run in runs] and len(runs) == 56
    for key in "id", "dataset", "method", "status", "seconds", "size", "test_r2", "train_auc":
        lacking = [run for run in runs if run[key] is None]
        for order in "asc", "desc":
            known = (run for run in runs if run[key] is not None)
            ranked = sorted(known, key=lambda run: run[key], reverse=order == "desc")
            assert listed(site, sort=key, order=order) == [run["id"] for run in ranked + lacking]
    for wanted in {"dataset": DATASET, "method": METHOD}, {"status": "failed"}, {"method": "Tree"}:
        assert listed(site, **wanted) == [r["id"] for r in runs if wanted.items() <= r.items()]
    assert listed(site, text="CAUSE") == listed(site, status="failed")
    assert listed(site, text="Cl%s") == listed(site, text="Cl_sses") == []
    assert listed(site, page=999) == listed(site)[50:]
    for text in site.get("/"), site.get("/experiment"), site.get("/run/9"):
        assert "<img" not in text and CAUSE in html.unescape(text)
    stores = ReadOnlyStores(url, print, 0)
    with pytest.raises(DatabaseError, match=r"read-?only"), stores.opened() as store:
        store.rows(sa.text("DELETE FROM workers"))


def test_runs_are_listed_as_gpq_runs_lists_them_on_sqlite(site, tmp_path, without_forks):
    check_runs(site, f"sqlite:///{site.file}", tmp_path)
    invoke(["export", NAME, "--no-data", "-o", str(tmp_path / "bare.db"), f"--db={site.file}"])
    for file in site.file.parent.iterdir():
        file.unlink()
    shutil.copy(tmp_path / "bare.db", site.file)
    assert "There are no figures" in site.get("/run/1")
    assert "50 done, 6 failed" in (report := site.get("/report")) and "<img" in report
    assert site.get("/report") == report  # a figure that is drawn again has another date
    sql(f"sqlite:///{site.file}", "UPDATE runs SET status = 'cancelled' WHERE id = 9")
    assert "50 done, 5 failed, 1 cancelled" in site.get("/report")


def test_runs_are_listed_as_gpq_runs_lists_them_on_postgresql(postgres, tmp_path, without_forks):
    with serving(url := postgres.emptied_database()) as site:
        check_runs(site, url, tmp_path)
        postgres.stop()
        try:
            page = site.get("/", 503)
        finally:
            postgres.start()
        assert "Cannot use the database" in page and postgres.password not in page
        assert "50 done" in site.get("/")


def test_the_pages_of_differential_equations(command):
    save(courses())
    command(f"submit {write_grid(COURSES, QUICK, '')} --workers 1")
    with serving("gpq.db") as site:
        assert "dgut/dt = " in site.get("/experiment", name="g")
        assert "(no change)" in site.get("/report", name="g")
        page = site.get("/run/1")
        assert page.count("<img") == 3 and "one split of a validation" in page
        downloads = [link for link in links(page) if "/model." in link]
        assert [site.fetch(link).status for link in downloads] == [200] * 4
