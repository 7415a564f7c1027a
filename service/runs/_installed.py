"""The outside estimators that are installed here. A name is only ever looked up, never imported."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from gpq.engine._errors import InputError
from gpq.service._text import listing

ENTRY_POINTS = "gpq.algorithms"
SKLEARN = "sklearn:"


class Installed(NamedTuple):
    estimator_class: Any
    package: str  # names and versions of all that decides its results


def installed(name: str) -> Installed | None:
    if name.startswith(SKLEARN):
        found = _sklearn_classes().get(name)
        return Installed(found, _sklearn_package()) if found else None
    entry, *others = _entry_points().get(name, [None])
    if entry is None:
        return None
    if others:
        owners = listing(offer.dist.name for offer in _entry_points()[name] if offer.dist)
        raise InputError(f"the packages {owners} all offer {name!r}. Uninstall all but one.")
    try:
        return Installed(entry.load(), _package_of(entry))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name!r} cannot be loaded from {_package_of(entry)}: {type(error).__name__}: "
            f"{error}. Install that package again, with what it needs."
        ) from error


def installed_names(like: str) -> list[str]:
    """For suggestions: scikit-learn's many names only where `like` may mean one of them."""
    means_sklearn = ":" in like or like.startswith("sklearn") or like[:1].isupper()
    return [*_entry_points(), *(_sklearn_classes() if means_sklearn else ())]


def installed_packages() -> list[str]:
    """Every `package` for which this process can compute runs. It imports no plug-in."""
    entries = (entry for offered in _entry_points().values() for entry in offered)
    by_module = {(entry.dist and entry.dist.name, entry.module): entry for entry in entries}
    return sorted({_sklearn_package(), *map(_package_of, by_module.values())})


@cache
def _sklearn_classes() -> Mapping[str, Any]:
    from sklearn.utils import all_estimators

    return {SKLEARN + name: found for name, found in all_estimators(["regressor", "classifier"])}


def _sklearn_package() -> str:
    return f"scikit-learn {metadata.version('scikit-learn')}"


@cache
def _entry_points() -> Mapping[str, list[metadata.EntryPoint]]:
    found: dict[str, list[metadata.EntryPoint]] = {}
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        found.setdefault(entry.name, []).append(entry)
    return found


def _package_of(entry: metadata.EntryPoint) -> str:
    """The plug-in, what it requires beyond gpq's needs, and the package that has the class."""
    assert entry.dist
    plugin, module = _canonical(entry.dist.name), entry.module.partition(".")[0]
    names = {*_requirements(entry.dist)} - {"gpq", *_requirements(metadata.distribution("gpq"))}
    names |= {*map(_canonical, _providers().get(module, ()))}
    versions = [f"{plugin} {entry.dist.version}"]
    for name in sorted(names - {plugin}):
        found = next(iter(metadata.distributions(name=name)), None)
        versions += [f"{name} {found.version}"] if found else []
    checksum = _code_checksum(module, plugin)
    return ", ".join(versions) + (f", code {checksum}" if checksum else "")


def _code_checksum(module: str, plugin: str) -> str | None:
    """Of the plug-in's modules and the loose ones that they import: an edit changes no version."""
    contents, waiting, seen = [], {module}, {"gpq", "__main__", *sys.stdlib_module_names}
    while waiting := waiting - seen:
        seen.add(name := min(waiting))
        if {*map(_canonical, _providers().get(name, ()))} - {plugin}:
            continue  # a library, which has a version
        for file in _module_files(name):
            with suppress(OSError, SyntaxError, ValueError):  # loading it will give the cause
                contents.append(file.read_bytes().replace(b"\r\n", b"\n"))
                waiting |= _imported(contents[-1]) if file.suffix == ".py" else set()
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:12] if contents else None


def _module_files(name: str) -> list[Path]:
    try:
        spec = find_spec(name)  # of a top-level name, which imports nothing
    except (ImportError, ValueError):
        return []
    if spec is None or spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec and spec.origin else []
    found = (file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*"))
    suffixes = {*all_suffixes()} - {".pyc"}
    return sorted(file for file in found if file.suffix in suffixes)


def _imported(source: bytes) -> set[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


@cache
def _providers() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def _requirements(distribution: metadata.Distribution) -> Iterator[str]:
    for line in distribution.requires or ():
        if "extra" not in line.partition(";")[2]:
            yield _canonical(re.split(r"[^\w.-]", line, maxsplit=1)[0])


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
