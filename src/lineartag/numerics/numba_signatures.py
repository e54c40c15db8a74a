"""Argument types for Numba kernels. They are read-only, so that memory-mapped arrays need no second compilation.

Kernels take groups of arrays as plain tuples. Numba also accepts a NamedTuple, but dispatching on one costs some
microseconds per call, and its arrays are not converted to read-only types.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit, types
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

INT32_1D, INTP_1D, FLOAT32_1D, FLOAT64_1D, BOOL_1D = (
    types.Array(dtype, 1, "C", readonly=True)
    for dtype in (types.int32, types.intp, types.float32, types.float64, types.boolean)
)
FLOAT32_2D = types.Array(types.float32, 2, "C", readonly=True)
TupleType: Any = types.Tuple  # Its constructor has no type annotations.
COMPRESSED_MATRIX = TupleType([INT32_1D, INT32_1D, FLOAT32_1D])


def compile_kernel(*argument_types: Any, **options: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles on import, for `argument_types` only, so that no call waits for the compiler."""

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, njit(argument_types, cache=True, nogil=True, **options)(function))
        except RuntimeError:  # Numba found no writable cache directory, so each process compiles its own copy.
            return cast(Function, njit(argument_types, nogil=True, **options)(function))

    return decorate
