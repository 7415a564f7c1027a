"""The times of `gpq serve`'s pages with 100,000 runs, on PostgreSQL and on SQLite."""

import statistics
import subprocess
import threading
import time
from urllib.request import urlopen

from fleet import GPQ, local_servers
from queue_scale import finish_share, submit, vacuum

from gpq.service._records import Inputs
from gpq.service.runs._execution import execute
from gpq.service.store._schema import metadata, schema_version
from gpq.service.store._store import Store

RUNS = "experiment?name=large"
PAGES = {
    "runs": RUNS,
    "experiments": "?",
    "runs, last page": f"{RUNS}&page=2000",
    "runs by seconds": f"{RUNS}&sort=seconds",
    "runs by test R²": f"{RUNS}&sort=test_r2&order=desc",
    "runs by test R², last page": f"{RUNS}&sort=test_r2&page=2000",
    "done runs with a text, by test R²": f"{RUNS}&status=done&text=gomea&sort=test_r2",
}


def seconds(address: str, page: str) -> float:
    """Until the last byte. The answer 202 means that a report is still being made."""
    began, status = time.perf_counter(), 202
    while status == 202:
        with urlopen(address.replace("?", f"{page}&")) as answer:
            answer.read()
            status = answer.status
    return time.perf_counter() - began


def time_page(address: str, label: str, page: str) -> None:
    times = [seconds(address, page) for _ in range(5)]
    print(f"  {label}: {statistics.median(times):.2f} s, at most {max(times):.2f} s", flush=True)


def time_pages(database: str) -> None:
    command = [GPQ, "serve", "--port", "0", "--db", database]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            for label, page in PAGES.items():
                time_page(address, label, page)
            report = threading.Thread(
                target=lambda: print(f"  report: {seconds(address, 'report?name=large'):.1f} s")
            )
            report.start()
            time.sleep(3)
            time_page(address, "runs, while the report is made", RUNS)
            report.join()
            time_page(address, "report, again", "report?name=large")
        finally:
            server.terminate()


def copy_tables(source: Store, target: Store) -> None:
    """`gpq export` would refuse the made-up results, which have no checksums."""
    with target.transaction("exclusive") as connection:
        for table in metadata.sorted_tables:
            if table is not schema_version and (rows := source.rows(table.select())):
                connection.execute(table.insert(), [row._asdict() for row in rows])


def main() -> None:
    with local_servers() as fleet:
        submit(fleet, 10)
        file = fleet.folder / "large.db"
        with Store(fleet.database) as store, Store(file) as copy:
            finish_share(store, 1.0, execute(store.run(1).spec, Inputs(snapshot=store.snapshot)))
            copy_tables(store, copy)
        vacuum(fleet)
        for name, database in ("PostgreSQL", fleet.database), ("SQLite", str(file)):
            print(name, flush=True)
            time_pages(database)


if __name__ == "__main__":
    main()
