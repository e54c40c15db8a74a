"""The tagger's inputs and array types."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.integer]
FloatArray = NDArray[np.floating]  # Single precision.
LabelMatrix = NDArray[np.int8]  # [pages × tags]: 1 for a positive label, −1 for a negative one, 0 if unknown.


class Document(NamedTuple):
    """A page to train on or to tag. `language` is a BCP 47 tag, or empty if unknown."""

    title: str
    text: str
    language: str = ""


class Labels(NamedTuple):
    """A page's trusted tags, as indices into the dictionary.

    Attributes:
        positives: The tags that the page has.
        observed: The tags that are negative unless they are in `positives`. Any other label is unknown. None means all
            tags if the page has a positive, and no tag otherwise. Pages may share one collection.
    """

    positives: Sequence[int]
    observed: Collection[int] | None = None

    @property
    def is_labelled(self) -> bool:
        return bool(len(self.positives) or self.observed)
