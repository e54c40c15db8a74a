"""Conversion between model parameters and named arrays, which `np.save` stores without pickling."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.subtasks import ArrayDict, Arrays
from lineartag.records import RatingScale


@dataclass(frozen=True, eq=False)
class ArrayRecord:
    """The base of a dataclass that is stored as named arrays.

    A field is an array, a sparse matrix, a scalar, a RatingScale, a config, another record, or a named tuple of
    arrays. A field named `config` that was not stored takes its default.

    Attributes:
        stored_names: The array name of each field that is not stored under its own name.
    """

    stored_names: ClassVar[Mapping[str, str]] = {}

    def to_arrays(self) -> ArrayDict:
        values = {self.stored_names.get(field.name, field.name): getattr(self, field.name) for field in fields(self)}
        return encode_values(values)

    @classmethod
    def from_arrays(cls, arrays: Arrays, **values: Any) -> Self:
        """Load a record without copying, so that memory-mapped arrays stay shared. `values` override stored fields."""
        for field in fields(cls):
            name = cls.stored_names.get(field.name, field.name)
            is_optional = field.name == "config" and field.default is not MISSING
            if field.name not in values and (name in arrays or not is_optional):
                values[field.name] = decode_value(arrays, name, field.type)
        return cls(**values)


def encode_values(values: Mapping[str, Any]) -> ArrayDict:
    """Return `values` as arrays: a RatingScale as its bounds, a config as JSON, and anything composite in parts."""
    arrays: ArrayDict = {}
    for name, value in values.items():
        if isinstance(value, ArrayRecord):
            arrays |= add_prefix(value.to_arrays(), name)
        elif hasattr(value, "_fields"):
            arrays |= add_prefix(value._asdict(), name)
        elif isinstance(value, csr_array):
            arrays[f"{name}_values"] = value.data
            arrays[f"{name}_columns"] = value.indices.astype(np.min_scalar_type(value.shape[1]))
            arrays[f"{name}_starts"] = value.indptr.astype(np.int32)
            arrays[f"{name}_shape"] = np.array(value.shape)
        elif isinstance(value, RatingScale):
            arrays[name] = np.array([value.low, value.high], np.float64)
        else:
            arrays[name] = np.asarray(msgspec.json.encode(value) if isinstance(value, msgspec.Struct) else value)
    return arrays


def add_prefix(arrays: Arrays, name: str) -> ArrayDict:
    """Return `arrays` with each `<part>` renamed to `<name>_<part>`."""
    return {f"{name}_{part}": array for part, array in arrays.items()}


def select_prefixed(arrays: Arrays, name: str) -> Arrays:
    """Return the arrays named `<name>_<part>`, by part."""
    return {key.removeprefix(f"{name}_"): arrays[key] for key in arrays if key.startswith(f"{name}_")}


def decode_value(arrays: Arrays, name: str, value_type: Any) -> Any:
    """Return the array `name` as a `value_type`, reversing `encode_values`."""
    if hasattr(value_type, "from_arrays"):
        return value_type.from_arrays(select_prefixed(arrays, name))
    if hasattr(value_type, "_fields"):
        return value_type(**select_prefixed(arrays, name))
    if value_type is csr_array:
        *entries, shape = (arrays[f"{name}_{part}"] for part in ("values", "columns", "starts", "shape"))
        matrix = csr_array(tuple(entries), shape=tuple(shape))
        matrix.check_format()  # SciPy's products do not check the indices.
        return matrix
    if name not in arrays:
        raise InvalidInputError(f"The stored model lacks the array {name!r}")
    array = np.asarray(arrays[name])
    if value_type is RatingScale:
        return RatingScale(*array.tolist())
    if value_type in (int, float, str):
        return array.item()
    return msgspec.json.decode(array.item(), type=value_type) if array.dtype.kind == "S" else array
