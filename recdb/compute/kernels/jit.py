"""Decorators that compile functions with numba. They leave numba's process-wide state unchanged.

Kernels cast indices to uint64, which removes numba's check for a negative index from inner loops.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core.compiler import Compiler

# Kernels release the GIL and run on our own threads: numba's parallel=True aborts on concurrent calls and after a fork.
# They allocate nothing, so they need no reference counting (_nrt), which is slow to compile and to run.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INLINE_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, and cache the machine code on disk if possible."""
    try:
        return numba.njit(function, cache=True, pipeline_class=_LoggingCompiler, **_OPTIONS)
    except RuntimeError:  # Neither the package nor the home directory is writable.
        return numba.njit(function, pipeline_class=_LoggingCompiler, **_OPTIONS)


def inline(function: Callable[..., Any]) -> Any:
    """Compile `function` into the kernels that call it. Python cannot call the result.

    The disk cache tracks only a kernel's own file, so delete __pycache__ after editing a function that others inline.
    """
    return numba.njit(function, **_INLINE_OPTIONS)


def inline_fastmath(function: Callable[..., Any]) -> Any:
    """Like `inline`, but let the compiler reorder floating-point sums in order to vectorise them."""
    return numba.njit(function, fastmath={"reassoc", "contract"}, **_INLINE_OPTIONS)


class _LoggingCompiler(Compiler):
    """numba's default pipeline, which runs only on a cache miss."""

    def define_pipelines(self) -> Any:
        _log_compilation_once()
        return super().define_pipelines()


@cache
def _log_compilation_once() -> None:
    logging.getLogger("recdb").info("Compiling kernels for this machine. This takes some seconds, once.")
