"""An incrementally updated catalogue and ranker are equivalent to rebuilt ones."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lineartag.models.paper import PaperModel
from lineartag.models.pooled.model import PooledModel
from lineartag.numerics import sparse_tables
from lineartag.numerics.arrays import encode_pairs
from lineartag.ranking import non_personalized
from lineartag.ranking.catalogue.facets import AttributeCondition
from lineartag.ranking.catalogue.items import Catalogue, CatalogueChanges, CatalogueItem, CatalogueTag
from lineartag.ranking.catalogue.tag_index import TagEntry
from lineartag.ranking.filters import Filter, build_exclusion_mask
from lineartag.ranking.profile.overrides import UserState
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.retrieval.user_vectors import SparseVector, UserParameters
from lineartag.ranking.snapshot import ItemActivity, ListOptions, Snapshot
from lineartag.records import RatingScale, TagSource

FITTED_ITEMS = 20
FITTED_TAGS = 4
TAG_ENTRIES = [TagEntry(key, f"t{key}", key) for key in range(FITTED_TAGS)]
NOW = datetime(2020, 1, 1, tzinfo=UTC)
# Each filter, with the equivalent predicate on an item.
FILTERS = [
    (Filter(any_tags=[0, 3]), lambda item: {0, 3} & {tag.key for tag in item.tags}),
    (Filter(languages=["EN"]), lambda item: item.language in ("en", "en-GB")),
    (Filter(conditions=[AttributeCondition("a", negate=True)]), lambda item: not item.attributes),
    (
        Filter(conditions=[AttributeCondition("a", ["x", True])]),
        lambda item: repr(item.attributes.get("a")) in ("['x']", "True"),
    ),
    (
        Filter(conditions=[AttributeCondition("a", low=1)]),
        lambda item: repr(item.attributes.get("a")) in ("1.0", "2.0"),
    ),
    (
        Filter(conditions=[AttributeCondition("a", [1.0, 2.0], high=1)]),
        lambda item: repr(item.attributes.get("a")) == "1.0",
    ),
]


def draw_item(key, tag_count, rng):
    tags = np.flatnonzero(rng.random(tag_count) < 0.4).tolist()
    return CatalogueItem(
        key,
        f"i{key}",
        NOW,
        language=["", "en", "en-GB", "eng"][rng.integers(4)],
        attributes=[{}, {"a": 1.0}, {"a": 2.0}, {"a": True}, {"a": ["x"]}][rng.integers(5)],
        hidden=rng.random() < 0.1,
        tags=tuple(CatalogueTag(tag, rng.uniform(0.1, 1), TagSource.APPLIED) for tag in tags),
    )


def draw_model_and_user(name, rng):
    def draw_floats(*shape):
        return rng.normal(size=shape).astype(np.float32)

    scale = RatingScale(1, 5)
    user = UserParameters(weights=SparseVector(np.arange(5, dtype=np.int32), draw_floats(5)))
    if name == "adjusted":
        pairs = encode_pairs(*np.divmod(np.arange(FITTED_ITEMS * FITTED_TAGS), FITTED_TAGS))
        return PaperModel(name, scale, 3, draw_floats(FITTED_ITEMS), pairs, draw_floats(len(pairs))), user
    model = PooledModel.create_untrained(scale)
    rank = model.config.implicit_als.rank
    factors = {"tag_factors": draw_floats(FITTED_TAGS, rank), "item_factors": draw_floats(FITTED_ITEMS, rank)}
    components = {**model.components, "implicit_als": replace(model.components["implicit_als"], **factors)}
    return replace(model, components=components), user._replace(factors=draw_floats(rank) / 10)


def compute_scores(catalogue, ranker, user):
    """Return the top scores and all scores, of both a personalised list and a list of similar items."""
    snapshot = Snapshot(1, catalogue, ranker, ItemActivity())
    personalized = snapshot.score_items(snapshot.build_profile(user, UserState()))
    values = []
    for scores in (personalized, non_personalized.score_similar_items(snapshot, 0)):
        values += [*snapshot.rank_items(scores, None, ListOptions(), 5, 0).scores, *scores.totals]
    return values


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.sampled_from(["pooled", "adjusted"]))
def test_updates_match_a_rebuild(monkeypatch, seed, name):
    monkeypatch.setattr(sparse_tables, "MAX_STALE_FRACTION", 0.3)
    rng = np.random.default_rng(seed)
    model, user = draw_model_and_user(name, rng)
    tags = list(TAG_ENTRIES)
    items = {key: draw_item(key, len(tags), rng) for key in range(FITTED_ITEMS)}
    catalogue = Catalogue().apply_changes(CatalogueChanges(0, list(items.values()), tags))
    ranker = Ranker(model, catalogue.relevance)
    for revision in range(1, 6):
        new_tags = [TagEntry(len(tags), f"t{len(tags)}", len(tags))] * rng.integers(2)
        tags += new_tags
        changed_keys = rng.integers(0, len(items), rng.integers(3)).tolist()
        keys = {*changed_keys, *range(len(items), len(items) + rng.integers(3))}
        changes = CatalogueChanges(revision, [draw_item(key, len(tags), rng) for key in keys], new_tags)
        items |= {item.key: item for item in changes.items}

        catalogue = catalogue.apply_changes(changes)
        ranker = ranker.apply_changes(catalogue.relevance, changes.item_keys)

        rebuilt = Catalogue().apply_changes(CatalogueChanges(revision, list(items.values()), tags))
        expected = compute_scores(rebuilt, Ranker(model, rebuilt.relevance), user)
        assert compute_scores(catalogue, ranker, user) == pytest.approx(expected, abs=1e-5)
        visible = [item for item in catalogue.items if not item.hidden]
        for item_filter, predicate in FILTERS:
            included = np.flatnonzero(~build_exclusion_mask(catalogue, item_filter, None, 0))
            assert included.tolist() == [item.key for item in visible if predicate(item)]
        tag_keys = [tag.key for item in visible for tag in item.tags]
        assert catalogue.item_counts.tolist() == [tag_keys.count(tag.key) for tag in tags]


def test_one_new_item_reuses_the_index_and_item_factors():
    rng = np.random.default_rng(0)
    items = [draw_item(key, FITTED_TAGS, rng) for key in range(201)]
    catalogue = Catalogue().apply_changes(CatalogueChanges(0, items[:-1], TAG_ENTRIES))
    ranker = Ranker(draw_model_and_user("pooled", rng)[0], catalogue.relevance)
    changes = CatalogueChanges(1, items[-1:], [])

    new_catalogue = catalogue.apply_changes(changes)
    new_ranker = ranker.apply_changes(new_catalogue.relevance, changes.item_keys)

    assert new_catalogue.relevance_index.by_tag is catalogue.relevance_index.by_tag
    assert new_ranker.item_parameters.item_factors is ranker.item_parameters.item_factors
