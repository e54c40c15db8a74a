"""The data sets, as numbered columns, and the hash that assigns their ratings to folds."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.files.loaders import read_feedback, read_tags
from lineartag.files.movielens import read_movielens
from lineartag.models.interactions import FeedbackColumns
from lineartag.records import ANY_SCALE, Feedback, Item
from lineartag.training.dataset import Dataset

FOLDS = 5


class Data(NamedTuple):
    ratings: FeedbackColumns
    relevance: csr_array
    user_ids: list[str]
    item_ids: list[str]
    tag_names: list[str]


class Fold(NamedTuple):
    """Membership depends on the files' ids alone, so any other program can make the same split."""

    number: int
    salt: str = ""

    def contains(self, keys: Iterable[str]) -> NDArray[np.bool_]:
        digests = (hashlib.sha1((self.salt + key).encode()).digest() for key in keys)
        return np.fromiter((int.from_bytes(digest) % FOLDS == self.number for digest in digests), bool)

    def contains_pairs(self, data: Data) -> NDArray[np.bool_]:
        pairs = zip(data.ratings.users.tolist(), data.ratings.items.tolist(), strict=True)
        return self.contains(f"{data.user_ids[user]},{data.item_ids[item]}" for user, item in pairs)


def load_tables(directory: Path, suffix: str) -> Data:
    return _build_data(read_tags(directory / f"tags{suffix}"), read_feedback(directory / f"ratings{suffix}", ANY_SCALE))


def load_release(directory: Path) -> Data:
    return _build_data(*read_movielens(directory, ANY_SCALE))


def _build_data(items: list[Item], ratings: list[Feedback]) -> Data:
    dataset = Dataset()
    columns = dataset.encode_feedback(ratings)
    dataset.set_tags(items)
    return Data(
        columns, dataset.build_relevance(), dataset.users.list_ids(), dataset.items.list_ids(), dataset.tag_names
    )
