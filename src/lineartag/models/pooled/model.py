"""A fitted default model: score components and their blend, combined into what the ranker serves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self, cast

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from lineartag.models.base import Interactions, ItemParameters, Profiles, RecentHistory
from lineartag.models.pooled.blend import Blend, GainPrior, compute_gains, create_prior_blend
from lineartag.models.pooled.component import ComponentInput, ItemFactors, ScoreComponent, UserTerms
from lineartag.models.pooled.components.covisitation.component import Covisitation
from lineartag.models.pooled.components.explicit_mf.component import ExplicitMF
from lineartag.models.pooled.config import COMPONENT_TYPES, PooledConfig, get_pooled_config_type
from lineartag.models.pooled.feature_component import LiveBaseline
from lineartag.models.serialization import add_prefix, decode_value, encode_values, select_prefixed
from lineartag.models.subtasks import ArrayDict, Arrays
from lineartag.numerics.arrays import batch_by_user, check_indices, scale_rows, select_rows, take_or_zero
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.records import RatingScale

POOLED_MODEL = "pooled"
ARRAY_FORMAT = 3
# Format 2 has no config, and stores the gains of a fixed list of components by position.
POSITIONAL_FORMAT = 2
_ROWS_PER_CHUNK = 2**12


@dataclass(frozen=True, eq=False)
class PooledModel:
    """A `Model`. A profile's factors and history slots are those of the components, in the order of `components`.

    Attributes:
        components: Those of `config.components` that are in use. The others need times or did not help the site.
    """

    name = POOLED_MODEL

    scale: RatingScale
    config: PooledConfig
    components: Mapping[str, ScoreComponent[Any]]
    blend: Blend
    max_tag_weight: float = 1

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy between processes as arrays, since pickle cannot refer to the generated config class."""
        return self.from_arrays, (self.to_arrays(),)

    @classmethod
    def create_untrained(cls, scale: RatingScale, config: PooledConfig | None = None, has_times: bool = False) -> Self:
        """Return a model that ranks only by what needs no fit, such as each user's tag affinity."""
        config = config or get_pooled_config_type()()
        components = {
            name: COMPONENT_TYPES[name].create_untrained(getattr(config, name), scale)
            for name in config.components
            if has_times or not COMPONENT_TYPES[name].requires_times
        }
        return cls(scale, config, components, create_prior_blend(collect_gain_priors(components)))

    def compute_item_parameters(self, relevance: csr_array, items: IndexArray | None = None) -> ItemParameters:
        item_count, tag_count = relevance.shape
        rows, items = select_rows(relevance, items)
        baseline = np.zeros(len(items), np.float32)
        for name, component in self.components.items():
            if component.baseline_prior:
                baseline += self.blend[f"{name}_baseline"] * np.asarray(component.compute_baseline(relevance, items))
        similarities = [component.get_similarity(item_count) for component in self.components.values()]
        factors = list(self._get_factors().values())
        ranks = [part.tag_factors.shape[1] for part in factors]
        history_rank = sum(rank for rank, part in zip(ranks, factors, strict=True) if part.is_history)
        covisitation = cast(Covisitation | None, self.components.get(Covisitation.name))
        return ItemParameters(
            baseline=baseline,
            relevance=rows,
            tag_factors=_stack_factors([(part.tag_factors, part.scale) for part in factors], np.arange(tag_count)),
            item_factors=_stack_factors([(part.item_factors, part.scale) for part in factors], items),
            item_similarities=tuple(matrix for matrix in similarities if matrix is not None),
            max_tag_weight=self.max_tag_weight,
            split_rank=sum(ranks) - history_rank if history_rank else ranks[0],
            history_rank=history_rank,
            live_baselines={
                name: component.compute_live_baseline
                for name, component in self.components.items()
                if isinstance(component, LiveBaseline)
            },
            live_similarity=covisitation.compute_live_similarity if covisitation else None,
        )

    def create_input(self, interactions: Interactions, relevance: csr_array, user_count: int) -> ComponentInput:
        return ComponentInput(interactions, relevance, user_count, self.scale, self.config.feedback)

    def fold_in(self, interactions: Interactions, relevance: csr_array, user_count: int) -> Profiles:
        """Return each user's profile, which depends only on their own interactions and those items' tags."""
        check_indices(interactions.users, user_count, "user")
        batches = []
        for users, rows in batch_by_user(interactions.users, user_count):
            batch = interactions.take(rows)._replace(users=interactions.users[rows] - users.start)
            data = self.create_input(batch, relevance, len(users))
            terms = {name: component.fold_in(data) for name, component in self.components.items()}
            batches.append(self._blend_terms(terms, data.feedback.activity, data))
        if len(batches) == 1:
            return batches[0]
        bias, weights, factors, history, recent = zip(*batches, strict=True)
        columns = np.concatenate(bias), vstack(weights, "csr"), np.vstack(factors), vstack(history, "csr")
        return Profiles(*columns, RecentHistory.concatenate(recent))

    def attribute(self, interactions: Interactions, relevance: csr_array) -> Profiles:
        data = self.create_input(interactions, relevance, user_count=1)
        terms = {name: component.attribute(data) for name, component in self.components.items()}
        return self._blend_terms(terms, np.repeat(data.feedback.activity, len(interactions.items)), data)

    def predict(self, profiles: Profiles, relevance: csr_array, users: IndexArray, items: IndexArray) -> FloatArray:
        ranks = {name: factors.tag_factors.shape[1] for name, factors in self._get_factors().items()}
        columns = dict(zip(ranks, np.hsplit(profiles.factors, np.cumsum(list(ranks.values()))[:-1]), strict=True))
        factors = columns[ExplicitMF.name] / self.blend[ExplicitMF.name]
        rating_model = cast(ExplicitMF, self.components[ExplicitMF.name]).model
        return rating_model.predict(profiles.bias, factors, relevance, users, items)

    def to_arrays(self) -> ArrayDict:
        values = {"name": self.name, "format": ARRAY_FORMAT, "scale": self.scale, "config": self.config}
        unused = np.array([name for name in self.config.components if name not in self.components], str)
        values |= {"max_tag_weight": self.max_tag_weight, "unused_components": unused}
        arrays = encode_values(values) | add_prefix(self.blend, "blend")
        for name, component in self.components.items():
            arrays |= add_prefix(component.to_arrays(), component.stored_name or name)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        if decode_value(arrays, "format", int) == POSITIONAL_FORMAT:
            arrays = _upgrade_positional_format(arrays)
        config = decode_value(arrays, "config", get_pooled_config_type())
        components = {}
        for name in config.components:
            if name not in arrays.get("unused_components", ()):
                parameters = select_prefixed(arrays, COMPONENT_TYPES[name].stored_name or name)
                components[name] = COMPONENT_TYPES[name].from_arrays(parameters, config=getattr(config, name))
        scale = decode_value(arrays, "scale", RatingScale)
        blend = {term: decode_value(arrays, f"blend_{term}", np.ndarray) for term in collect_gain_priors(components)}
        return cls(scale, config, components, blend, decode_value(arrays, "max_tag_weight", float))

    def _get_factors(self) -> dict[str, ItemFactors]:
        """Return the factors in the order of their columns, which has those that are shown as history last."""
        factors = {name: component.get_factors() for name, component in self.components.items()}
        present = [(name, part) for name, part in factors.items() if part is not None]
        return dict(sorted(present, key=lambda entry: entry[1].is_history))

    def _blend_terms(self, terms: Mapping[str, UserTerms], activity: FloatArray, data: ComponentInput) -> Profiles:
        """Multiply each component's user terms by its gain for `activity` [rows], if it has one, and combine them."""
        gains = dict.fromkeys(terms, np.ones(len(activity), np.float32)) | compute_gains(self.blend, activity)
        bias = sum((term.bias for term in terms.values() if term.bias is not None), np.zeros(len(activity), np.float32))
        factors = [np.asarray(terms[name].factors) * gains[name][:, None] for name in self._get_factors()]
        tag_weights = [
            scale_rows(term.tag_weights, gains[name]) for name, term in terms.items() if term.tag_weights is not None
        ]
        histories = [scale_rows(term.history, gains[name]) for name, term in terms.items() if term.history is not None]
        item_count, tag_count = data.relevance.shape
        weights = _add_matrices(tag_weights, (len(activity), tag_count))
        history = _interleave_columns(histories, (len(activity), item_count))
        return Profiles(bias, weights, np.hstack(factors, dtype=np.float32), history, self._blend_recent(terms, data))

    def _blend_recent(self, terms: Mapping[str, UserTerms], data: ComponentInput) -> RecentHistory:
        parts = {name: term.recent_factors for name, term in terms.items() if term.recent_factors is not None}
        if not parts:
            count = max(component.recent_count for component in self.components.values())
            return data.select_recent(data.order.select_recent(count)) if count else RecentHistory()
        gains = compute_gains(self.blend, data.feedback.activity)
        users = data.by_pair.users[data.recent_rows]
        factors = np.hstack([part * gains[name][users, None] for name, part in parts.items()])
        scales = np.abs(factors).max(axis=1) / np.iinfo(np.int8).max
        directions = np.rint(factors / np.maximum(scales, 1e-30)[:, None]).astype(np.int8)
        return data.recent._replace(scales=scales.astype(np.float32), directions=directions)


def collect_gain_priors(components: Mapping[str, ScoreComponent[Any]]) -> dict[str, GainPrior]:
    """Return the priors of all terms of `components` that have a gain, by term name."""
    return {term: prior for component in components.values() for term, prior in component.get_gain_priors().items()}


def _upgrade_positional_format(arrays: Arrays) -> Arrays:
    components = ("popularity", "implicit_als", "explicit_mf", "ease", "tag_affinity")
    values = {
        "config": msgspec.structs.replace(get_pooled_config_type()(), components=components),
        "max_tag_weight": arrays["blend_full_weight"],
        "blend_explicit_mf": arrays["blend_star_gain"],
    }
    values["blend_popularity_baseline"], values["blend_explicit_mf_baseline"] = arrays["blend_standing_weights"]
    values["blend_implicit_als"], values["blend_ease"], values["blend_tag_affinity"] = arrays["blend_gains"].T
    return {**arrays, **encode_values(values)}


def _stack_factors(tables: Sequence[tuple[FloatArray, float]], rows: NDArray[Any]) -> FloatArray:
    """Return `rows` of each table times its scale, side by side. Chunks bound the size of the temporary arrays."""
    stacked = np.empty((len(rows), sum(table.shape[1] for table, _ in tables)), np.float32)
    for start in range(0, len(rows), _ROWS_PER_CHUNK):
        chunk = slice(start, start + _ROWS_PER_CHUNK)
        np.concatenate([take_or_zero(table, rows[chunk]) * scale for table, scale in tables], 1, out=stacked[chunk])
    return stacked


def _add_matrices(matrices: Sequence[csr_array], shape: tuple[int, int]) -> csr_array:
    return reduce(csr_array.__add__, matrices) if matrices else csr_array(shape, dtype=np.float32)


def _interleave_columns(matrices: Sequence[csr_array], shape: tuple[int, int]) -> csr_array:
    """Return the matrix whose column `j * len(matrices) + slot` is column j of `matrices[slot]`."""
    count = len(matrices) or 1
    shape = (shape[0], shape[1] * count)
    parts = [(matrix.data, matrix.indices * count + slot, matrix.indptr) for slot, matrix in enumerate(matrices)]
    return _add_matrices([csr_array(entries, shape) for entries in parts], shape)
