"""A kernel's machine code: generated for a processor, kept in a file, and loaded.

Files are looked for among those that the package ships, and then in the user's cache. Each holds a
checksum and plain object code. Loading one needs none of the compiler's tables, which take longer
to set up than a small fit.
"""

import ctypes
import hashlib
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
import platformdirs
from llvmlite import binding
from numba import _dynfunc, config
from numba.core.codegen import JITCPUCodegen, get_host_cpu_features


class Processor(NamedTuple):
    """In LLVM's words."""

    name: str
    features: str = ""


_V3 = "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2 avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
# The levels of x86-64 that a build ships, best first, and the features that each takes for granted.
LEVELS = {
    Processor("x86-64-v4"): f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl",
    Processor("x86-64-v3"): _V3,
}
ENTRY, ENVIRONMENT = "gpq_entry", "gpq_environment"  # the symbols of each file
_SHIPPED = Path(__file__).with_name("compiled")
# Those of numba's settings that change the code for a given processor.
_SETTINGS = "OPT BOUNDSCHECK LOOP_VECTORIZE SLP_VECTORIZE DEBUGINFO_DEFAULT USING_SVML"
_CHECKSUM_BYTES = 32

is_shipping = False  # set by the build, which writes the package's own files


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _fingerprint(folder: Path) -> str:
    hashes = {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).digest()
        for path in folder.rglob("*.py")
    }
    return digest(sorted(hashes.items()))


# All of the engine, as a kernel holds its callees and constants. Read now, before any later edit.
_SOURCES = _fingerprint(Path(__file__).parents[1])


def stored_or_generated(name: str, module: Callable[[], binding.ModuleRef]) -> bytes:
    """The code of this name for this processor. Only if none is stored is `module` called."""
    shipped = [_path(_SHIPPED, level, name) for level in _usable_levels()]
    if is_shipping:
        for level in LEVELS:
            _write(_path(_SHIPPED, level, name), _object_code(module(), level))
    cached = _path(_cache_root(), _host(), name)
    for path in *shipped, cached:
        with suppress(OSError):
            content = path.read_bytes()
            if content == _with_checksum(code := content[_CHECKSUM_BYTES:]):
                return code
    code = _object_code(module(), _host())
    with suppress(OSError):  # a read-only home costs a compilation in each process, not the run
        _write(cached, code)
    return code


def can_cache() -> bool:
    try:
        _cache_root().mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(_cache_root(), os.W_OK)


def load(code: bytes, function: Callable[..., Any]) -> Callable[..., Any]:
    """The compiled `function`. It trusts its arguments to have the types that it was made for."""
    # An engine for each file, as the names of inner functions are unique only within one process.
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    engine = binding.create_mcjit_compiler(
        binding.parse_assembly(""), machine, use_lmm=config.USE_LLVMLITE_MEMORY_MANAGER
    )
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    module = sys.modules[function.__module__]
    environment = _dynfunc.Environment(vars(module))
    pointer = ctypes.c_void_p.from_address(engine.get_global_value_address(ENVIRONMENT))
    pointer.value = id(environment)
    address = engine.get_function_address(ENTRY)
    return _dynfunc.make_function(module, function.__name__, "", address, environment, (engine,))


class _Codegen(JITCPUCodegen):
    """numba's code generator for any processor. Other libraries keep numba's own."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        super().__init__("gpq")

    def _get_host_cpu_name(self) -> str:
        return self._processor.name

    def _get_host_cpu_features(self) -> str:
        return self._processor.features


_codegen = cache(_Codegen)


def _object_code(module: binding.ModuleRef, processor: Processor) -> bytes:
    library = _codegen(processor).create_library(ENTRY)
    library._final_module.link_in(module)
    library._optimize_final_module()
    library._final_module.verify()
    library._verify_declare_only_symbols()
    library._finalize_dynamic_globals()
    if library._dynamic_globals:
        raise TypeError("A kernel holds an address in this process, as of a large global array.")
    return library.codegen._tm.emit_object(library._final_module)


@cache
def _host() -> Processor:
    """This processor, or the one that the user has named to numba."""
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return Processor(config.CPU_NAME or binding.get_host_cpu_name(), features)


@cache
def _usable_levels() -> list[Processor]:
    if config.CPU_NAME is not None or config.CPU_FEATURES is not None:
        return [level for level in LEVELS if level == _host()]
    features = {feature[1:] for feature in _host().features.split(",") if feature.startswith("+")}
    return [level for level, needed in LEVELS.items() if features.issuperset(needed.split())]


def _cache_root() -> Path:
    return Path(os.environ.get("GPQ_CACHE_DIR") or platformdirs.user_cache_path("gpq"))


def _path(root: Path, processor: Processor, name: str) -> Path:
    """The folder's name stands for everything that decides what code a kernel becomes."""
    python = sys.implementation.cache_tag, sys.abiflags, binding.get_process_triple()
    libraries = numba.__version__, llvmlite.__version__, np.__version__.split(".")[:2]
    settings = [getattr(config, setting) for setting in _SETTINGS.split()]
    conditions = digest((_SOURCES, processor, python, libraries, settings))
    return root / f"{processor.name}-{conditions}" / f"{name}.bin"


def _with_checksum(code: bytes) -> bytes:
    return hashlib.sha256(code).digest() + code


def _write(path: Path, code: bytes) -> None:
    """By renaming, so that no other process reads half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{secrets.token_hex(8)}")
    draft.write_bytes(_with_checksum(code))
    draft.replace(path)
