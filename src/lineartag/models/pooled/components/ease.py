"""Item-to-item similarity by a pruned EASE, which regresses each item's column of X on the other columns.

    P = (XᵀX + Λ)⁻¹        S_ji = −P_ji / P_ii  for i ≠ j

X has a row for each user, and one for each tag, as if a user had interacted with all of its items.

P is never formed. Similar items are clustered into groups, and a group's rows of P are computed from one block of XᵀX:
the group, and the items that co-occur with it most. Memory is therefore not quadratic in the number of items.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, ClassVar, Self

import msgspec
import numpy as np
from scipy.sparse import csr_array, vstack

from lineartag.models.config import PositiveFloat, PositiveInt
from lineartag.models.pooled.blend import GainPrior
from lineartag.models.pooled.component import ComponentInput, FitContext, ScoreComponent, UserTerms
from lineartag.models.pooled.components.implicit_als import ImplicitALS
from lineartag.models.subtasks import Arrays, SubtaskRunner
from lineartag.numerics.arrays import pad_matrix, select_most_frequent, split_entries
from lineartag.numerics.parallel import map_in_threads
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import RatingScale

GROUPS_PER_SUBTASK = 8

_BlockSize = Annotated[int, msgspec.Meta(ge=2, le=8_192)]
_Weight = Annotated[float, msgspec.Meta(ge=0, le=1_000)]


class EASEConfig(msgspec.Struct, frozen=True):
    """The hyperparameters of `EASE`. Λ_i is the sum of the three ridge terms.

    Attributes:
        neighbor_count: The entries that are kept in each row of S.
        max_items: Only this many items, those with the most feedback, have neighbours. The search is quadratic in it.
        group_size: The maximum number of items that are solved together.
        block_size: The size of a group's block of XᵀX, which includes the group.
        tag_strength: The scale of a tag's row of X, relative to a user's.
        common_tag_items: That scale decreases for a tag with more than about this many items.
        ridge: The constant part of Λ.
        history_ridge: The part per item of a typical history, since long histories cause co-occurrences by chance.
        dropout_ridge: The part proportional to (XᵀX)_ii, which is equivalent to dropout.
    """

    neighbor_count: _BlockSize = 300
    max_items: PositiveInt = 100_000
    group_size: _BlockSize = 256
    block_size: _BlockSize = 1_536
    tag_strength: _Weight = 3.0
    common_tag_items: PositiveFloat = 10.0
    ridge: Annotated[float, msgspec.Meta(ge=1, le=1e6)] = 35.0
    history_ridge: _Weight = 1.3
    dropout_ridge: _Weight = 0.4

    def __post_init__(self) -> None:
        if self.block_size < self.group_size:
            raise ValueError(f"ease.block_size must be >= ease.group_size ({self.group_size}), got {self.block_size}")


@dataclass(frozen=True, eq=False)
class EASE(ScoreComponent[EASEConfig]):
    """The term is Σ_j x_uj S_ji. S is kept as separate CSR arrays, so that they can stay memory-mapped."""

    name = "ease"
    config_type = EASEConfig
    stored_name = "neighbours"
    stored_names: ClassVar = {"indices": "items", "indptr": "starts"}
    personal_prior = GainPrior(1, half_activity=40, is_share=True)
    dependencies = (ImplicitALS.name,)
    fit_cost = 25

    values: FloatArray
    indices: IndexArray
    indptr: IndexArray

    @classmethod
    def create_untrained(cls, config: EASEConfig, scale: RatingScale) -> Self:
        return cls(config, np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(1, np.int32))

    def fit(self, data: ComponentInput, context: FitContext) -> Self:
        # The other arrays of this fit refer to an item by its index in `items`.
        items = select_most_frequent(data.feedback.item_activity, self.config.max_items)
        item_count = len(items)
        if not item_count:
            return self
        vectors = context.dependencies[ImplicitALS.name].get_factors().compute_vectors(data.relevance, items)
        directions = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
        groups = list(_bisect_items(np.arange(item_count, dtype=np.int32), directions, self.config.group_size))
        members = np.concatenate(groups)

        # The groups are an input, since rounding could make two workers cluster differently.
        inputs = {"items": items, "members": members, "group_ends": np.cumsum([len(group) for group in groups])}
        subtask_count = math.ceil(len(groups) / GROUPS_PER_SUBTASK)
        results = []
        for result in context.run_subtasks(inputs, subtask_count, self.create_subtask_runner(data, inputs, context)):
            results.append(result)
            context.progress(len(results), subtask_count)

        order = np.argsort(members)
        columns, values, pivots = (
            np.concatenate([result[name] for result in results])[order] for name in ("columns", "values", "pivots")
        )
        indptr = np.searchsorted(items, np.arange(items[-1] + 2)).astype(np.int32) * np.int32(columns.shape[1])
        entries = ((-values / pivots[columns]).ravel(), items[columns].ravel(), indptr)
        similarity = csr_array(entries, shape=(items[-1] + 1,) * 2)
        similarity.eliminate_zeros()
        similarity.sort_indices()
        return replace(self, values=similarity.data, indices=similarity.indices, indptr=similarity.indptr)

    def fold_in(self, data: ComponentInput) -> UserTerms:
        return UserTerms(history=data.feedback.strength)

    def attribute(self, data: ComponentInput) -> UserTerms:
        return UserTerms(history=split_entries(data.feedback.strength))

    def get_similarity(self, item_count: int) -> csr_array:
        return pad_matrix(self.values, self.indices, self.indptr, item_count)

    def create_subtask_runner(self, data: ComponentInput, inputs: Arrays, context: FitContext) -> SubtaskRunner:
        groups = np.split(inputs["members"], inputs["group_ends"][:-1])
        get_solver = cache(lambda: _BlockSolver(self.config, data, inputs["items"]))

        def solve_groups(index: int) -> Arrays:
            start = index * GROUPS_PER_SUBTASK
            results = map_in_threads(get_solver().solve_group, groups[start : start + GROUPS_PER_SUBTASK])
            return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

        return solve_groups


class _BlockSolver:
    def __init__(self, config: EASEConfig, data: ComponentInput, items: IndexArray) -> None:
        from lineartag.numerics.gram import GramMatrix  # Fold-in does not need Numba.

        user_rows = data.feedback.normalize_for_similarity(data.feedback_config).strength
        tag_scales = config.tag_strength / np.sqrt(1 + data.relevance.sum(axis=0) / config.common_tag_items)
        tag_rows = data.relevance.multiply(tag_scales).T.tocsr()
        matrix = vstack([user_rows, tag_rows], format="csr", dtype=np.float32)[:, items]
        squared_norms = matrix.power(2).sum(axis=0)
        history_length = np.average(np.diff(user_rows.indptr), weights=user_rows.power(2).sum(axis=1) + 1e-12)
        ridges = np.float32(config.ridge + config.history_ridge * history_length) + config.dropout_ridge * squared_norms
        self._config = config
        self._diagonal = squared_norms + ridges
        self._gram = GramMatrix(matrix)

    def solve_group(self, group: IndexArray) -> Arrays:
        """Return the largest entries of the group's rows of P, as `columns` and `values`, and P_ii as `pivots`."""
        from scipy.linalg import cho_factor, cho_solve

        diagonal = self._diagonal
        products = self._gram.compute_rows(group)
        np.abs(products, out=products)
        products /= np.sqrt(diagonal[group, None])
        cosines = products.max(axis=0) / np.sqrt(diagonal)
        cosines[group] = -1
        nearest = np.argsort(-cosines, kind="stable")[: min(self._config.block_size, len(cosines)) - len(group)]
        block = np.concatenate([group, nearest], dtype=np.int32)

        gram = self._gram.compute_block(block)
        np.fill_diagonal(gram, diagonal[block])
        unit_columns = np.eye(len(block), len(group), dtype=np.float32)
        rows = cho_solve(cho_factor(gram.T, overwrite_a=True, check_finite=False), unit_columns, check_finite=False).T
        pivots = rows.diagonal().copy()
        np.fill_diagonal(rows, 0)
        # Most P_ii are not known yet, but they are close to 1 / diagonal.
        count = min(self._config.neighbor_count, len(block))
        largest = np.argpartition(-np.abs(rows) * diagonal[block], count - 1, axis=1)[:, :count]
        return {"columns": block[largest], "values": np.take_along_axis(rows, largest, axis=1), "pivots": pivots}


def _bisect_items(items: IndexArray, directions: FloatArray, max_size: int) -> Iterator[IndexArray]:
    """Halve `items` recursively along their first principal component, into groups of at most `max_size`."""
    if len(items) <= max_size:
        yield items
        return
    centered = directions[items] - directions[items].mean(axis=0)
    axis = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -1]
    for half in np.array_split(items[np.argsort(centered @ axis, kind="stable")], 2):
        yield from _bisect_items(half, directions, max_size)
