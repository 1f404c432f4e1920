"""How kernels are compiled: cached on disk, and run without the GIL.

numba keeps its cache beside the source, or in the user's cache folder when the package is
read-only. With neither writable it refuses to cache, and the kernel compiles in each process.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])

# Lets sums vectorise. Full `fastmath` would also assume that infinity never occurs.
_FLOAT_FLAGS = {"reassoc", "contract", "nsz"}

# Each kernel's file as it was imported. An upgrade may replace it before the kernel compiles.
_sources: dict[Callable[..., Any], str] = {}


def kernel(function: Function) -> Function:
    """Compile `function` on its first call. It may only fill arrays that it is given.

    That spares it numba's reference counts, which are much of the cost of a small call.
    """
    return _cached(function, _nrt=False)


def allocating_kernel(function: Function) -> Function:
    """A kernel that makes arrays of its own."""
    return _cached(function)


def inlined(function: Function) -> Function:
    """A few lines that only kernels call, compiled into each caller. It makes no array."""
    return _jit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)


def _cached(function: Function, **options: Any) -> Function:
    compiled = _jit(function, nogil=True, fastmath=_FLOAT_FLAGS, **options)
    with suppress(RuntimeError):  # No folder is writable.
        compiled._cache = _KernelCache(function)
    return compiled


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    _sources[function] = _digest(function.__code__.co_filename)
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(**options)(function)


class _Notice(event.Listener):
    """Explains the wait, once. numba sends no event for a kernel that it finds in the cache."""

    is_given = False

    def on_start(self, compiling: event.Event) -> None:
        if not self.is_given and compiling.data["dispatcher"].py_func in _sources:
            self.is_given = True
            logging.getLogger("streamcoco").warning(
                "streamcoco is compiling its kernels, which can take half a minute. They are then "
                "cached. `streamcoco warmup` compiles them ahead of time."
            )

    def on_end(self, compiling: event.Event) -> None:
        pass


class _CacheFile(IndexDataCacheFile):
    """numba numbers its files, so processes that compile at once can mix up their signatures."""

    def save(self, key: Any, data: Any) -> None:
        digest = hashlib.sha256(repr((key, self._source_stamp)).encode()).hexdigest()
        name = self._data_name(int(digest[:15], 16))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class _KernelCache(FunctionCache):
    """numba's cache watches only a kernel's own file, and trusts whatever it finds on disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # By content and not by time, which copying changes, as into a container image.
        self._cache_file = _CacheFile(
            self._cache_path, self._impl.filename_base, _sources[function]
        )

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        parts = sorted({_OPTIONS, *_ingredients(self._py_func, set())})
        return super()._index_key(sig, codegen), hashlib.sha256(repr(parts).encode()).hexdigest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # A full disk costs the next process some time, and no more.
            super().save_overload(sig, data)


def _ingredients(function: Any, seen: set[Any]) -> Iterator[str]:
    """All that is compiled into a kernel: its file, its constants, and those of its callees."""
    seen.add(function)
    yield _sources[function]
    names = set(_names(function.__code__))
    scopes = [function.__globals__]
    scopes += [vars(each) for each in map(scopes[0].get, names) if isinstance(each, ModuleType)]
    for name, value in ((name, scope.get(name)) for scope in scopes for name in names):
        if isinstance(value, int | float | tuple | np.generic | np.ndarray):
            yield f"{name} = {value.tolist() if isinstance(value, np.ndarray) else value!r}"
        elif (callee := getattr(value, "py_func", None)) in _sources and callee not in seen:
            yield from _ingredients(callee, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:  # In an archive, which numba watches as a whole.
        return path


_OPTIONS = _digest(__file__)
event.register("numba:compile", _Notice())
