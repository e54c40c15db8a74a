"""Properties of ranked lists, over small random catalogues and models."""

from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from lineartag.models.base import ItemParameters
from lineartag.ranking.catalogue.items import Catalogue, CatalogueChanges, CatalogueItem, CatalogueTag
from lineartag.ranking.catalogue.tag_index import TagEntry
from lineartag.ranking.filters import ExclusionKind, Filter
from lineartag.ranking.profile.overrides import ProfileOverrides, TagEdit, UserState
from lineartag.ranking.retrieval.ranker import Ranker, select_top_k
from lineartag.ranking.retrieval.reasons import DEFAULT_REASON_LIMIT, NO_REASON_LIMIT, ReasonKind, ReasonLimit
from lineartag.ranking.retrieval.user_vectors import SparseVector, UserParameters, UserVectors
from lineartag.ranking.snapshot import ItemActivity, ListOptions, Snapshot
from lineartag.records import Edit, EditAction, TagSource

ITEM_COUNT = 30
TAG_COUNT = 6
RANK = 3
SEEN_COUNT = 2  # The user has seen the first items.
UNSEEN_ITEMS = range(SEEN_COUNT, ITEM_COUNT)
NOW = datetime(2020, 1, 1, tzinfo=UTC)
DEFAULT_OPTIONS = ListOptions()

seeds = st.integers(0, 2**32 - 1)
tags = st.integers(0, TAG_COUNT - 1)
tag_lists = st.lists(tags, max_size=2)
list_options = st.builds(
    ListOptions,
    st.tuples(tag_lists, tag_lists).map(lambda lists: Filter(any_tags=lists[0], no_tags=lists[1])),
    st.just(DEFAULT_REASON_LIMIT),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from([0, 0.3, 1]),
)


def draw_floats(rng, *shape, density=1.0):
    return (rng.normal(size=shape) * (rng.random(shape) < density)).astype(np.float32)


def create_ranker(parameters):
    return Ranker(SimpleNamespace(compute_item_parameters=lambda _: parameters), parameters.relevance)


class RandomSnapshot:
    """A random catalogue, model and user."""

    def __init__(self, seed, history_slot_count=1):
        rng = np.random.default_rng(seed)
        draw = partial(draw_floats, rng)
        self.relevance = abs(draw(ITEM_COUNT, TAG_COUNT, density=0.4)).clip(max=1)
        items = []
        for key, row in enumerate(self.relevance):
            item_tags = tuple(CatalogueTag(tag, row[tag], TagSource.APPLIED) for tag in np.flatnonzero(row))
            items.append(CatalogueItem(key, f"i{key}", NOW, tags=item_tags))
        entries = [TagEntry(tag, f"t{tag}", tag) for tag in range(TAG_COUNT)]
        self.catalogue = Catalogue().apply_changes(CatalogueChanges(1, items, entries))
        history_size = ITEM_COUNT * history_slot_count
        self.parameters = ItemParameters(
            item_similarities=tuple(map(csr_array, draw(history_slot_count, ITEM_COUNT, ITEM_COUNT, density=0.4))),
            baseline=draw(ITEM_COUNT),
            relevance=self.catalogue.relevance,
            tag_factors=draw(TAG_COUNT, RANK),
            item_factors=draw(ITEM_COUNT, RANK),
            max_tag_weight=50.0,
            split_rank=seed % RANK,
        )
        weights = SparseVector.from_row(csr_array(draw(1, TAG_COUNT, density=0.3)), 0)
        history = SparseVector.from_row(csr_array(draw(1, history_size, density=0.3)), 0)
        self.user = UserParameters(0.0, weights, draw(RANK), history)
        activity = ItemActivity(rng.integers(0, 20, ITEM_COUNT)).resize_columns(ITEM_COUNT)
        self.snapshot = Snapshot(1, self.catalogue, create_ranker(self.parameters), activity)

    def build_profile(self, *edits, visible_only=False):
        seen_bytes = np.arange(SEEN_COUNT, dtype=">i4").tobytes()
        state = UserState(seen_bytes=seen_bytes, overrides=ProfileOverrides(list(edits), visible_only))
        return self.snapshot.build_profile(self.user, state)

    def rank_items(self, profile=None, count=10, options=DEFAULT_OPTIONS, also_excluded=()):
        profile = profile or self.build_profile()
        scores = self.snapshot.score_items(profile)
        return self.snapshot.rank_items(scores, profile, options, count, NOW.timestamp(), np.array(also_excluded, int))


def list_reason_keys(ranked):
    return [key for position in range(len(ranked.items)) for key, _ in ranked.reasons.get_item_reasons(position)]


@given(
    seeds, st.sampled_from([NO_REASON_LIMIT, DEFAULT_REASON_LIMIT, ReasonLimit(0), ReasonLimit(2)]), st.integers(1, 2)
)
def test_list_is_the_top_k_and_reasons_sum_to_scores(seed, limit, history_slot_count):
    example = RandomSnapshot(seed, history_slot_count)
    items = example.parameters
    user = example.user
    weights = items.tag_factors @ user.factors + user.weights.to_matrix(TAG_COUNT).toarray()[0]
    expected = items.baseline + example.relevance @ weights + items.item_factors @ user.factors
    history = user.history.to_matrix(items.history_size).toarray().reshape(ITEM_COUNT, history_slot_count)
    expected += sum(weights @ matrix for weights, matrix in zip(history.T, items.item_similarities, strict=True))

    ranked = example.rank_items(options=ListOptions(reason_limit=limit))
    unlimited = example.rank_items(options=ListOptions(reason_limit=NO_REASON_LIMIT))

    assert ranked.scores == pytest.approx(sorted(expected[SEEN_COUNT:], reverse=True)[:10], abs=1e-4)
    limited_kinds = [ReasonKind.HISTORY] if limit.include_all_tags else [ReasonKind.HISTORY, ReasonKind.TAG]
    for position, score in enumerate(ranked.scores):
        listed = dict(ranked.reasons.get_item_reasons(position))
        complete = dict(unlimited.reasons.get_item_reasons(position))
        assert sum(listed.values()) == pytest.approx(score, abs=1e-4)
        assert ReasonKind.REMAINDER not in {reason.kind for reason in complete}
        past_items = {reason.key for reason in complete if reason.kind is ReasonKind.HISTORY}
        assert past_items <= set(user.history.indices // history_slot_count)
        omitted = [value for reason, value in complete.items() if reason not in listed]
        remainders = [(reason.key, value) for reason, value in listed.items() if reason.kind is ReasonKind.REMAINDER]
        assert remainders == ([(len(omitted), pytest.approx(sum(omitted)))] if omitted else [])
        kept = [abs(value) for reason, value in listed.items() if reason.kind in limited_kinds]
        assert not omitted or (len(kept) == limit.max_count and min(kept, default=np.inf) >= max(map(abs, omitted)))


@given(seeds, tags)
def test_block_excludes_items_and_remove_drops_the_reason(seed, tag):
    example = RandomSnapshot(seed)
    blocked = example.rank_items(example.build_profile(TagEdit(tag, EditAction.BLOCK, None)), ITEM_COUNT)
    removed = example.rank_items(example.build_profile(TagEdit(tag, EditAction.REMOVE, None)), ITEM_COUNT)
    assert sorted(blocked.items) == [item for item in UNSEEN_ITEMS if not example.relevance[item, tag]]
    assert (ReasonKind.TAG, tag) not in list_reason_keys(removed)


@given(seeds, tags)
def test_tag_count_is_monotonic_in_weight_and_display_weight_round_trips(seed, tag):
    example = RandomSnapshot(seed)

    def list_items(weight):
        return example.rank_items(example.build_profile(TagEdit(tag, EditAction.SET, weight))).items

    counts = [np.count_nonzero(example.relevance[list_items(weight), tag]) for weight in (-1, -0.01, 0, 0.003, 0.02, 1)]
    assert counts == sorted(counts)
    display_weight = example.build_profile().compute_display_weights()[tag]
    assert list_items(display_weight).tolist() == example.rank_items().items.tolist()


@given(seeds, tags, st.integers(0, TAG_COUNT - 1), st.sampled_from(["after", "before", "both"]))
def test_move_reorders_only_the_moved_tag(seed, tag, position, anchor):
    example = RandomSnapshot(seed)
    profile = example.build_profile()
    others = [other for other in profile.compute_display_weights() if other != tag]
    after, before = (f"t{others[index]}" if 0 <= index < len(others) else "" for index in (position - 1, position))
    if anchor == "after" and after:
        before = ""
    if anchor == "before" and before:
        after = ""
    edit = Edit(f"t{tag}", EditAction.MOVE, None, after, before)
    moved = example.build_profile(*profile.resolve_edits([edit], example.catalogue.tags.keys_by_name))
    assert list(moved.compute_display_weights()) == [*others[:position], tag, *others[position:]]


@given(seeds)
def test_visible_only_scores_by_tags_and_baseline(seed):
    example = RandomSnapshot(seed)
    ranked = example.rank_items(example.build_profile(visible_only=True), ITEM_COUNT)
    assert {reason.kind for reason in list_reason_keys(ranked)} == {ReasonKind.TAG, ReasonKind.STANDING}
    assert 0 < example.rank_items(count=ITEM_COUNT).reasons.tag_share < ranked.reasons.tag_share == 1


@given(seeds, list_options, st.integers(1, 12))
def test_pages_are_full_and_list_each_matching_item_once(seed, options, page_size):
    example = RandomSnapshot(seed)
    has_tag = example.relevance > 0
    matches = has_tag[:, options.filter.any_tags].any(axis=1) | (not options.filter.any_tags)
    matches &= ~has_tag[:, options.filter.no_tags].any(axis=1)
    listed = []
    while (page := example.rank_items(count=page_size, options=options, also_excluded=listed)).has_more:
        assert len(page.items) == page_size
        listed += page.items.tolist()
    assert sorted([*listed, *page.items]) == [item for item in UNSEEN_ITEMS if matches[item]]


@given(seeds, list_options, tags)
def test_item_is_listed_iff_it_has_no_exclusion_reason(seed, options, tag):
    example = RandomSnapshot(seed)
    profile = example.build_profile(TagEdit(tag, EditAction.BLOCK, None))
    listed = example.rank_items(profile, 5, options).items.tolist()
    for item in range(0, ITEM_COUNT, 3):
        explanation = example.snapshot.explain_item(item, profile, options, 5, NOW.timestamp())
        kinds = {reason.kind for reason in explanation.exclusion_reasons}
        assert (item in listed) == (not kinds)
        assert (ExclusionKind.BLOCKED in kinds) == (example.relevance[item, tag] > 0)
        assert (ExclusionKind.SEEN in kinds) == (item < SEEN_COUNT)
        if item in listed and not options.diversity and not options.new_item_share:
            assert listed[explanation.rank - 1] == item


def test_diversity_lowers_tag_similarity():
    def sum_similarities(diversity):
        total = 0
        for example in map(RandomSnapshot, range(20)):
            items = example.rank_items(count=5, options=ListOptions(diversity=diversity)).items
            vectors = example.catalogue.compute_tfidf(example.catalogue.relevance[items])
            total += (vectors @ vectors.T).sum()
        return total

    assert sum_similarities(0.7) < 0.8 * sum_similarities(0)


def test_new_item_share_is_met():
    for example in map(RandomSnapshot, range(20)):
        is_new = example.snapshot.activity.user_counts < 5
        items = example.rank_items(count=6, options=ListOptions(new_item_share=0.5)).items
        assert is_new[items].sum() >= min(3, is_new[SEEN_COUNT:].sum())


def test_keys_newer_than_the_catalogue_are_ignored():
    example = RandomSnapshot(0)
    vector = SparseVector(np.array([99], np.int32), np.ones(1, np.float32))
    overrides = ProfileOverrides([TagEdit(99, EditAction.BLOCK, None)])
    state = UserState(seen_bytes=(99).to_bytes(4), ignored_bytes=(99).to_bytes(4), overrides=overrides)
    profile = example.snapshot.build_profile(UserParameters(weights=vector, history=vector), state)
    assert example.rank_items(profile, ITEM_COUNT).scores == sorted(example.parameters.baseline.tolist(), reverse=True)


def test_ties_go_to_the_newest_item():
    assert select_top_k(np.array([1.0, 2.0, 1.0, -np.inf, 1.0]), 3).tolist() == [1, 4, 2]
    assert select_top_k(np.array([1.0, -np.inf]), 10).tolist() == [0]


@settings(max_examples=30)
@given(seeds, st.integers(1, 30), st.sampled_from([0, 0.01, 1]))
def test_pruning_is_exact_with_skewed_norms_and_duplicates(seed, count, sparse_scale):
    rng = np.random.default_rng(seed)
    draw = partial(draw_floats, rng)
    item_count = 2_000
    rank = 24
    duplicated = rng.integers(0, item_count // 2, item_count)
    norms = np.exp(draw(item_count))
    similarity = csr_array(sparse_scale * draw(5, item_count, density=0.05))
    similarity.resize((item_count, item_count))
    parameters = ItemParameters(
        baseline=(draw(item_count) * norms)[duplicated],
        relevance=csr_array(abs(draw(item_count, 20, density=0.1))[duplicated]),
        tag_factors=draw(20, rank) / 5,
        item_factors=(draw(item_count, rank) * norms[:, None])[duplicated],
        item_similarities=(similarity,),
        max_tag_weight=50,
        split_rank=8,
    )
    indices = np.arange(5, dtype=np.int32)
    user = UserParameters(0, SparseVector(indices, sparse_scale * draw(5)), draw(rank), SparseVector(indices, draw(5)))
    ignored = rng.integers(0, item_count, 200)
    scores = create_ranker(parameters).score_items(UserVectors.from_parameters(parameters, user), ignored)
    excluded = rng.random(item_count) < rng.random()
    expected = [item for item in np.argsort(scores.totals, kind="stable")[::-1] if not excluded[item]][:count]
    assert scores.select_top_k(excluded, count)[0].tolist() == expected


@given(seeds, st.integers(0, ITEM_COUNT + 5))
def test_top_k_equals_a_full_sort_for_any_k(seed, count):
    example = RandomSnapshot(seed)
    scores = example.snapshot.score_items(example.build_profile())
    excluded = np.random.default_rng(seed).random(ITEM_COUNT) < 0.3
    items, totals = scores.select_top_k(excluded, count)
    assert items.tolist() == [item for item in np.argsort(-scores.totals) if not excluded[item]][:count]
    np.testing.assert_allclose(totals, scores.totals[items])
