"""How kernels are compiled and cached, and how their records are declared.

By itself numba optimises every function and generates its machine code, again with each caller
above it. Here a function that only kernels call stays as LLVM's intermediate code until a kernel
links it in.

A record is declared once, as a `TypedDict` that mypy checks and from which its dtype is derived. It
travels between compiled routines as one pointer, where a tuple of arrays would be copied.
"""

import gc
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Protocol, TypeVar, get_args, get_origin, get_type_hints

import numba
import numpy as np
import platformdirs
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonRewrites


class _NoEngine:
    """Stands for the JIT engine, which never sees an inner function by itself."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, *_: Any) -> None:
        pass


class _Unoptimised(JITCodeLibrary):
    _finalized: bool
    _shared_module: Any

    @property
    def codegen(self) -> Any:
        return _NoEngine(self._codegen)

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def finalize(self) -> None:
        self._finalized = True

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _get_module_for_linking(self) -> Any:
        """With all that it calls. A callee is linked after its callers, or LLVM would drop it."""
        if self._shared_module is None:
            module = self._unlinked_module().clone()
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = binding.Linkage.weak_odr
            for library in list(_callees_first(self, {self}))[::-1]:
                is_inner = isinstance(library, _Unoptimised)
                callee = (
                    library._unlinked_module() if is_inner else library._get_module_for_linking()
                )
                module.link_in(callee, preserve=True)
            self._shared_module = _discardable(module)
        return self._shared_module

    def _unlinked_module(self) -> Any:
        return _discardable(self._final_module)


def _callees_first(library: Any, seen: set[Any]) -> Iterator[Any]:
    for callee in library._linking_libraries if isinstance(library, _Unoptimised) else ():
        if callee not in seen:
            seen.add(callee)
            yield from _callees_first(callee, seen)
            yield callee


def _discardable(module: Any) -> Any:
    for function in module.functions:
        if not function.is_declaration and function.linkage != binding.Linkage.internal:
            function.linkage = binding.Linkage.linkonce_odr
    return module


class _NeverInlined(Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        self.function.attributes.add("noinline")


@register_pass(mutates_CFG=True, analysis_only=False)
class _LowerApart(NativeLowering):
    _name = "gpq_lower_apart"
    lowering_class = _NeverInlined


class Outer(CompilerBase):
    """For a function that Python calls."""

    _lowering = NativeLowering

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        # Kernels have no expressions of whole arrays to rewrite.
        pipeline.passes = [
            (self._lowering if kind is NativeLowering else kind, text)
            for kind, text in pipeline.passes
            if kind is not NopythonRewrites
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, func: Any) -> Any:
        """The compiler makes millions of objects, which the collector would walk many times."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if was_enabled:
                gc.enable()


class Inlined(Outer):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class Apart(Inlined):
    _lowering = _LowerApart


F = TypeVar("F", bound=Callable[..., Any])
# Hot indices are made unsigned, which spares each access a check for negative ones.
Index = int | np.integer
# numba compiles a callee again for each literal argument, unless it passes through one of these.
any_int: Callable[[int], int] = np.int64  # type: ignore[assignment]
any_bool: Callable[[bool], bool] = np.bool_  # type: ignore[assignment]

# Without the runtime a kernel cannot allocate, and passes arrays without counting references,
# which would otherwise take longer than the arithmetic on small tables.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ENGINE = Path(__file__).parents[1]


def kernel(function: F) -> F:
    """Compile a function that Python calls. The result is cached on disk."""
    # numba reads this setting as it decorates; other libraries' functions keep their own.
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_root() / _fingerprint(_ENGINE))
    try:
        return numba.njit(cache=True, pipeline_class=Outer, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = previous


def step(function: F) -> F:
    """Compile a function that only kernels call. It is inlined into them."""
    return numba.njit(
        pipeline_class=Inlined, forceinline=True, no_cpython_wrapper=True, **_OPTIONS
    )(function)


def routine(function: F) -> F:
    """Like `step`, but never inlined: for a long function with several callers."""
    apart = {"pipeline_class": Apart, "forceinline": False}
    return numba.njit(no_cpython_wrapper=True, **apart, **_OPTIONS)(function)


@cache
def _cache_root() -> Path:
    root = Path(os.environ.get("GPQ_CACHE_DIR") or platformdirs.user_cache_path("gpq"))
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        # A read-only home costs a compilation in each process, not the run.
        return Path(tempfile.mkdtemp(prefix="gpq-"))
    return root


@cache
def _fingerprint(folder: Path) -> str:
    """A hash of all the sources in a folder: numba alone misses a change to a callee."""
    sources = {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.py")
    }
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


T_co = TypeVar("T_co", covariant=True)


class Records(Protocol[T_co]):
    """An array whose elements are records of one kind."""

    def __getitem__(self, index: int, /) -> T_co: ...

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class Array:
    """Annotates a field that is an array inside its record."""

    element: type
    shape: int | tuple[int, ...]


def dtype_of(kind: Any) -> np.dtype:
    """The layout of a number, an annotated array, or a class whose fields are such."""
    if get_origin(kind) is Annotated:
        _, array = get_args(kind)
        return np.dtype((dtype_of(array.element), array.shape))
    if issubclass(kind, int | float | np.generic):
        return np.dtype(kind)
    fields = get_type_hints(kind, include_extras=True)
    return np.dtype([(name, dtype_of(field)) for name, field in fields.items()], align=True)
