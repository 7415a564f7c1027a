"""What commands write: results, notes and progress. An output never replaces an input."""

import csv
import os
import re
import secrets
import shlex
import shutil
import sys
import tomllib
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpq.engine._errors import InputError
from gpq.service._text import counted, printable, printable_lines

if TYPE_CHECKING:
    from gpq.service.reports._document import Block
    from gpq.service.store._progress import Progress
    from gpq.service.store._store import Store
    from gpq.service.workers._broker import Broker

_T = TypeVar("_T")
_SQLITE_LOGS = "-wal", "-shm", "-journal"
_SQLITE_HEADER = b"SQLite format 3\0"
_FIGURE_HEADERS = b"\x89PNG", b"%PDF"
_SAMPLED_BYTES = 1 << 20
_SAMPLED_LINES = 6
_TABLE_SUFFIXES = ".csv", ".tsv", ".tab", ".dat", ".data"
# The first line of each table that gpq writes.
_OUTPUT_HEADER = re.compile(
    r"(row,part,observed,|[^,]*,)?prediction(,\"?probability.*|,low,high)?(,note|,event)?"
    r"|([^,]*,)?\"?probability.*,prediction(,note)?"
    r"|query,rank,candidate,predicted_distance|a,b,distance|dataset,method,runs,done,.*"
    r"|id,dataset,method,.*|beamlet,beam,.*|row,part,.*,\"?observed_.*,\"?prediction_.*"
)
STATUSES = "done", "running", "queued", "failed", "cancelled"
_FAILURES_SHOWN = 10
_STREAM_FOLDERS = Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd")


def write_result(text: str | bytes, output: Path | None) -> None:
    if output is None:
        click.echo(text, nl=False)
        return
    with writing(output):
        _write_whole(output, text.encode() if isinstance(text, str) else text)


@contextmanager
def writing(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror}. Give -o another path."
        ) from error


def _write_whole(path: Path, content: bytes) -> None:
    """A link stays a link, and a file keeps its permissions. Devices and pipes are written to."""
    if path.parent in _STREAM_FOLDERS or (path.exists() and not path.is_file()):
        path.write_bytes(content)
        return
    with drafted(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # some disks report only now that they are full


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """An empty file that takes the place of `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".gpq-{secrets.token_hex(8)}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            target.open("ab").close()  # renaming would replace a write-protected file too
            shutil.copymode(target, draft)
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def save_figures(store: "Store", document: "Block", folder: Path, format: str) -> None:
    from gpq.service.reports._drawing import named_figures, to_image

    figures = named_figures(document)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            _check_replaceable(path := folder / f"{name}.{format}", store, "--figures")
            _write_whole(path, to_image(figure, format))
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Give --figures another folder."
        ) from error
    echo(f"Saved {counted(len(figures), 'figure')} in {folder}.", err=True)


def check_output(store: "Store", output: Path, inputs: Iterable[Path]) -> None:
    """Check `-o` before any work is done. `inputs` are the command's other paths."""
    with writing(output):
        if any(_is_same(output, path) for path in inputs):
            raise InputError(f"{output} is an input of this command. Give -o another file.")
        _check_replaceable(output, store, "-o")
        folder = Path(os.path.realpath(output)).parent
        if not (output.exists() or (folder.is_dir() and os.access(folder, os.W_OK))):
            raise InputError(
                f"{output} cannot be written. Give -o a path in a folder where you may write."
            )


def _check_replaceable(output: Path, store: "Store", option: str) -> None:
    if what := _protected(output, store):
        raise InputError(
            f"{output} is {what}, and gpq does not replace it. Give {option} another name."
        )


def _protected(output: Path, store: "Store") -> str | None:
    """What the file is, if it must not be replaced."""
    from gpq.service.store._sources import experiment_read_from

    target, database = Path(os.path.realpath(output)), store.database.file
    if database:
        parts = (Path(os.path.realpath(database) + ending) for ending in ("", *_SQLITE_LOGS))
        if any(_is_same(target, part) for part in parts):
            return "a file of the database"
    for ending in filter(target.name.endswith, _SQLITE_LOGS):
        if _start(Path(str(target).removesuffix(ending))).startswith(_SQLITE_HEADER):
            return "a file of a database"
    if not (start := _start(target)):
        return None
    if experiment := experiment_read_from(store, output):
        return f"a file that the experiment {experiment!r} was read from"
    return _by_content(target, start)


def _by_content(file: Path, start: bytes) -> str | None:
    """This also protects the files of other databases, and those that were never submitted."""
    if start.startswith(_SQLITE_HEADER):
        return "a database"
    if start.startswith(_FIGURE_HEADERS) or _is_model_workbook(file):
        return None
    if b"\0" in start:  # such as a workbook, an image or a dose matrix
        return "a data file that gpq did not write"
    text = start.decode("utf-8-sig", errors="replace")
    if file.suffix.lower() == ".toml" or _is_grid(text):
        return "a grid"
    if _is_foreign_table(text, file.suffix.lower()):
        return "a table that gpq did not write"
    return None


def _is_same(first: Path, second: Path) -> bool:
    """Also for a file that does not exist yet. Devices, such as a terminal, are never the same."""
    if first.exists():
        return first.is_file() and second.exists() and first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def _start(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as opened:
        return opened.read(_SAMPLED_BYTES)


def _is_grid(text: str) -> bool:
    with suppress(tomllib.TOMLDecodeError):
        return bool({"datasets", "cases", "methods"} & tomllib.loads(text).keys())
    return False


def _is_model_workbook(file: Path) -> bool:
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(file) as archive:
        return b">gpq</dc:creator>" in archive.read("docProps/core.xml")
    return False


def _is_foreign_table(text: str, suffix: str) -> bool:
    """Under any suffix, text is a table if its first rows have equally many cells."""
    lines = [line for line in text.splitlines() if line.strip()][:_SAMPLED_LINES]
    if len(lines) < 2 or lines[0].startswith("Experiment ") or _OUTPUT_HEADER.fullmatch(lines[0]):
        return False
    if len(lines) == 2 and "\t=" in lines[1]:  # a model as cells to paste
        return False
    with suppress(csv.Error):
        for separator in ",;\t|":
            widths = {len(row) for row in csv.reader(lines, delimiter=separator)}
            if len(widths) == 1 and widths != {1}:
                return True
    return suffix in _TABLE_SUFFIXES or bool(re.fullmatch(r"[-+.\deE\s]+", lines[-1]))


def echo(*lines: str, err: bool = False) -> None:
    """Print lines in which users' text cannot steer the terminal."""
    click.echo("\n".join(map(printable, lines)), err=err)


def note(message: str) -> None:
    click.echo(f"Note: {printable_lines(message)}", err=True)


@contextmanager
def shown_warnings() -> Iterator[None]:
    """Print the block's warnings as plain lines, each once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        echo(f"Warning: {message}", err=True)


def _warn(message: str) -> None:
    from tqdm import tqdm

    with tqdm.external_write_mode(sys.stderr):
        echo(f"Warning: {message}", err=True)


def patiently(action: Callable[[], _T]) -> _T:
    """Wait out an outage of the database, with a warning."""
    from gpq.service.workers import _loop

    return _loop.patiently(action, _warn)


@contextmanager
def _bar(start: "Progress") -> Iterator[Callable[["Progress"], None]]:
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread would be running when the workers are forked
    with tqdm(
        total=start.total,
        initial=start.total - start.pending,
        unit="run",
        miniters=0,
        smoothing=0,
        mininterval=0.1 if sys.stderr.isatty() else 30,  # a log keeps every redraw
    ) as bar:

        def show(state: "Progress") -> None:
            if failed := state.counts["failed"]:
                bar.set_postfix(failed=failed, refresh=False)
            bar.update(state.counts["done"] + failed - bar.n)

        yield show


def compute_runs(store: "Store", name: str, fleet: "Broker | None", **options: Any) -> "Progress":
    """The service's `compute`, with a progress bar, and with the causes of any runs not done."""
    from gpq.service._experiments import compute
    from gpq.service.store._progress import progress

    state = patiently(lambda: progress(store, name))
    counts = f"{state.counts['done']} already done, {state.pending} to compute"
    echo(f"{name}: {count_runs(state.total)}, {counts}", err=True)
    try:
        state = compute(store, name, fleet=fleet, note=note, warn=_warn, **{"bar": _bar, **options})
    except KeyboardInterrupt:
        resume = "Finished runs and checkpoints are kept. Run the same command to go on."
        cancel = f"The fleet goes on. `gpq cancel {shlex.quote(name)}` stops it."
        echo(cancel if fleet else resume, err=True)
        raise
    if not (state.complete or state.pending):
        causes = patiently(lambda: describe_failures(store, name, state))
        echo(describe_counts(name, state), *causes, err=True)
    return state


def count_runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count} runs"


def describe_counts(name: str, state: "Progress") -> str:
    counts = ", ".join(f"{state.counts[status]} {status}" for status in STATUSES)
    return f"{name}: {count_runs(state.total)}: {counts}"


def describe_failures(
    store: "Store", name: str, state: "Progress", *, can_retry: bool = True
) -> list[str]:
    """The causes of failed runs, and how to redo them and the cancelled ones."""
    from gpq.service.store._progress import failures

    found, quoted = failures(store, name) if state.counts["failed"] else [], shlex.quote(name)
    lines = [
        f"Failed: {failure.method} on {failure.dataset}, {count_runs(failure.count)} "
        f"(see run {failure.first_run}): {' '.join(failure.cause.split())}"
        for failure in found[:_FAILURES_SHOWN]
    ]
    if unlisted := sum(failure.count for failure in found[_FAILURES_SHOWN:]):
        more = count_runs(unlisted)
        lines.append(f"`gpq runs {quoted} --format csv` has the causes of {more} more.")
    if can_retry and (found or state.counts["cancelled"]):
        lines.append(f"`gpq retry {quoted}` redoes failed and cancelled runs.")
    return lines
