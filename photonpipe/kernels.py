"""The one way in which photonpipe compiles a function, and the array types that kernels take."""

import functools
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.experimental import structref
from numpy.typing import NDArray

from . import simd

Bools = NDArray[np.bool_]
U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]
U32 = NDArray[np.uint32]
U64 = NDArray[np.uint64]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
F32 = NDArray[np.float32]
F64 = NDArray[np.float64]

Function = TypeVar("Function", bound=Callable[..., Any])
Value = TypeVar("Value")
Number = TypeVar("Number", bound=np.generic)

# Sums may be reordered, which vectorises them. Infinities and NaNs keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile on first use, and cache on disk. A kernel checks no bounds, so its caller must."""
    return _compile(function, allocates=True)


def lean_kernel(function: Function) -> Function:
    """A kernel that neither makes nor returns arrays. It skips reference counting, which dominates short calls."""
    return _compile(function, allocates=False)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Two processes that compile a kernel for different types at once can mix up its files.
        compiled = super().load_overload(signature, context)
        return compiled if compiled and compiled.signature.args == tuple(signature) else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs the next start some time, and must not cost this run.
            super().save_overload(signature, compiled)


@functools.cache
def _source_digest(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


def _compile(function: Function, *, allocates: bool) -> Function:
    # numba's cache misses edits to callees in other files, so their sources go into the cache entry's name.
    digest = _source_digest(function.__code__.co_filename) + _source_digest(simd.__file__) + _source_digest(__file__)
    for callee in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(callee, numba.core.dispatcher.Dispatcher):
            digest = zlib.crc32(callee.py_func.__qualname__.encode(), digest)
    function.__qualname__ += f"_{digest:08x}"
    # A call passes each field of a nested tuple on the stack, so lean kernels are inlined.
    options = {"fastmath": _FAST_MATH, "error_model": "numpy", "_nrt": allocates, "forceinline": not allocates}
    compiled = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # Where no folder is writable, each process compiles for itself.
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def bind(compiled: Function, *example: object) -> Function:
    """The kernel for arguments of the example's types, called without checking them, so its caller must."""
    dispatcher: Any = compiled
    return cast(Function, dispatcher.compile(tuple(map(numba.typeof, example))))


@structref.register
class _HeldType(numba.types.StructRef):  # type: ignore[misc]
    pass


class Held(structref.StructRefProxy, Generic[Value]):  # type: ignore[misc]
    """A tuple of arrays, converted for numba once. A bound `kernel` takes it for the price of one argument."""

    value: Value


structref.define_proxy(Held, _HeldType, ["value"])


def hold(value: Value) -> Held[Value]:
    return cast(Held[Value], _holder(f"{type(value).__module__} {numba.typeof(value)}")(value))


@functools.cache
def _holder(layout: str) -> Callable[[Any], Any]:
    """One cache entry for each layout. An entry that names a class which has since been renamed fails to load."""

    def make(value: Any) -> Any:
        return Held(value)

    make.__qualname__ = f"hold_{zlib.crc32(layout.encode()):08x}"
    return kernel(make)


def aligned(array: NDArray[Number]) -> NDArray[Number]:
    """A copy that starts on a cache line, so that no vector load or store spans two."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
