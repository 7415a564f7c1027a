"""How kernels are compiled, and how their records are declared.

By itself numba optimises every function and generates its machine code, again with each caller
above it. Here every function stays as LLVM's intermediate code. Only when Python calls a kernel is
it linked with its callees and turned into machine code, unless that code is stored already.

A record is declared once, as a `TypedDict` that mypy checks and from which its dtype is derived. It
travels between compiled routines as one pointer, where a tuple of arrays would be copied.
"""

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.dispatcher import OmittedArg
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering, NopythonRewrites

from gpq.engine.kernels import _machine_code


class _NoEngine:
    """Stands for the JIT engine, which never sees a function by itself."""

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


class _Compiler(CompilerBase):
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
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), func.__qualname__)
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if was_enabled:
                gc.enable()


class _CompilerApart(_Compiler):
    _lowering = _LowerApart


class _Kernel(CPUDispatcher):
    """numba picks the code for the arguments' exact types, and asks here when it has none."""

    def __init__(self, function: Callable[..., Any]) -> None:
        options = _OPTIONS | {"nopython": True}
        super().__init__(function, targetoptions=options, pipeline_class=_Compiler)
        self._loaded: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def add_overload(self, compiled: Any) -> None:
        """Intermediate code is for other kernels to link, and not for Python to call."""
        self.overloads[tuple(compiled.signature.args)] = compiled

    @global_compiler_lock
    def _compile_for_args(self, *arguments: Any) -> Callable[..., Any]:
        kinds = tuple(
            numba.types.Omitted(a.value) if isinstance(a, OmittedArg) else self.typeof_pyval(a)
            for a in arguments
        )
        if kinds not in self._loaded:
            place = self.py_func.__module__.removeprefix("gpq.engine.")
            name = f"{place}.{self.__name__}-{_machine_code.digest(list(map(_layout, kinds)))}"
            code = _machine_code.stored_or_generated(name, lambda: self._linked(kinds))
            self._loaded[kinds] = _machine_code.load(code, self.py_func)
            self._insert([kind._code for kind in kinds], self._loaded[kinds], False)
        return self._loaded[kinds]

    def _linked(self, kinds: tuple[Any, ...]) -> binding.ModuleRef:
        self.compile(kinds)
        compiled = self.overloads[kinds]
        module = compiled.library._get_module_for_linking().clone()
        entry = module.get_function(compiled.fndesc.llvm_cpython_wrapper_name)
        entry.name, entry.linkage = _machine_code.ENTRY, binding.Linkage.external
        module.get_global_variable(compiled.fndesc.env_name).name = _machine_code.ENVIRONMENT
        return module


def _layout(kind: Any) -> object:
    """A type's name, with the fields of named tuples, which numba leaves out of it."""
    if isinstance(kind, numba.types.BaseTuple):
        return kind.name, getattr(kind, "fields", None), [_layout(member) for member in kind]
    return kind.name


F = TypeVar("F", bound=Callable[..., Any])
# Hot indices are made unsigned, which spares each access a check for negative ones.
Index = int | np.integer
# numba compiles a callee again for each literal argument, unless it passes through one of these.
any_int: Callable[[int], int] = np.int64  # type: ignore[assignment]
any_bool: Callable[[bool], bool] = np.bool_  # type: ignore[assignment]

# Without the runtime a kernel cannot allocate, and passes arrays without counting references,
# which would otherwise take longer than the arithmetic on small tables.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function of the engine that Python calls. The result is stored on disk."""
    return cast(F, _Kernel(function))


def step(function: F) -> F:
    """Compile a function that only kernels call. It is inlined into them."""
    return numba.njit(
        pipeline_class=_Compiler, forceinline=True, no_cpython_wrapper=True, **_OPTIONS
    )(function)


def routine(function: F) -> F:
    """Like `step`, but never inlined: for a long function with several callers."""
    apart = {"pipeline_class": _CompilerApart, "forceinline": False}
    return numba.njit(no_cpython_wrapper=True, **apart, **_OPTIONS)(function)


def specialised(function: Any, *arguments: Any) -> Callable[..., Any]:
    """The kernel for arguments of exactly these types, which it then no longer checks.

    Working out the type of a tuple of arrays takes longer than scoring a candidate.
    """
    return function._compile_for_args(*arguments)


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
