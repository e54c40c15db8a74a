"""What edits do to lists, and how far a profile means what it shows."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from benchmarks.fits import Fit, fit_default_model
from benchmarks.peers.lists import MostLiked
from benchmarks.table import Line, compare_gains
from benchmarks.tasks import Task, Tasks
from lineartag.evaluation.metrics import LIST_LENGTH, compute_metrics
from lineartag.models.attribution import sum_attributions
from lineartag.ranking.catalogue.items import Catalogue, CatalogueChanges, CatalogueItem, CatalogueTag
from lineartag.ranking.catalogue.tag_index import TagEntry, TagIndex
from lineartag.ranking.explanations import EVIDENCE_PER_TAG, find_tag_evidence
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.ranking.profile.overrides import ProfileOverrides, TagEdit, UserState
from lineartag.ranking.retrieval.ranker import Ranker, select_top_k
from lineartag.ranking.retrieval.reasons import DEFAULT_REASON_LIMIT, ReasonKind
from lineartag.ranking.retrieval.user_vectors import SparseVector, UserParameters, UserVectors
from lineartag.ranking.snapshot import ItemActivity, ListOptions, RankedList, Snapshot
from lineartag.records import EditAction, TagSource

USERS = 1_000
MIN_UNSEEN_ITEMS = 30
WEIGHTS = (-1, -0.5, 0, 0.25, 0.5, 0.75, 1)
TOP_TAG_COUNT = 3


class User:
    def __init__(self, task: Task, fit: Fit, ranker: Ranker, number: int) -> None:
        self._ranker = ranker
        self._learned = UserParameters.from_profiles(fit.profiles, number)
        self.seen = task.test.train.items[task.test.train.users == number]

    def build_profile(self, weights: dict[int, float]) -> EffectiveProfile:
        edits = [TagEdit(int(tag), EditAction.SET, weight) for tag, weight in weights.items()]
        return EffectiveProfile.from_parameters(
            self._ranker, TagIndex(), self._learned, UserState(overrides=ProfileOverrides(edits))
        )

    def select_top(self, weights: dict[int, float]) -> NDArray[np.intp]:
        return self.select_top_by(self._ranker.score_items(self.build_profile(weights).vectors).totals)

    def select_top_by(self, scores: NDArray[np.floating]) -> NDArray[np.intp]:
        scores[self.seen] = -np.inf
        return select_top_k(scores, LIST_LENGTH)

    def rank_with_edit(self, catalogue: Catalogue, tag: int, action: EditAction) -> RankedList:
        snapshot = Snapshot(1, catalogue, self._ranker, ItemActivity())
        state = UserState(
            seen_bytes=self.seen.astype(">i4").tobytes(), overrides=ProfileOverrides([TagEdit(tag, action, None)])
        )
        profile = snapshot.build_profile(self._learned, state)
        return snapshot.rank_items(snapshot.score_items(profile), profile, ListOptions(), LIST_LENGTH, 0)

    def compute_tag_share(self) -> float:
        return (
            self._ranker.score_items(self.build_profile({}).vectors)
            .compute_reasons(self.select_top({}), DEFAULT_REASON_LIMIT)
            .tag_share
        )


def _build_catalogue(relevance: csr_array) -> Catalogue:
    def item(key: int) -> CatalogueItem:
        tags = (
            CatalogueTag(*pair, TagSource.APPLIED) for pair in zip(*SparseVector.from_row(relevance, key), strict=True)
        )
        return CatalogueItem(key, str(key), datetime.now(UTC), tags=tuple(tags))

    items, tags = map(range, relevance.shape)
    return Catalogue().apply_changes(
        CatalogueChanges(0, list(map(item, items)), [TagEntry(t, str(t), t) for t in tags])
    )


def measure_edits(tasks: Tasks) -> Iterator[Line]:
    task = tasks.ml1m
    rng = np.random.default_rng(0)
    fit = fit_default_model(task).result
    has_tag = task.test.relevance.toarray() > 0
    ranker = Ranker(fit.model, task.test.relevance)
    popularity = MostLiked().fit(task)
    liked = task.test.select_liked(task.test.held_out)
    catalogue = _build_catalogue(task.test.relevance)
    samples: dict[str, list[float]] = defaultdict(list)
    our_result = {}
    popular = {}
    relevant = np.zeros(len(task.test.held_out.users), bool)
    for number in rng.permutation(task.user_count)[:USERS].tolist():
        user = User(task, fit, ranker, number)
        common = has_tag.sum(axis=0) - has_tag[user.seen].sum(axis=0) >= MIN_UNSEEN_ITEMS
        tags = rng.permutation(np.flatnonzero(common))
        shown = np.argsort(-has_tag[user.select_top({})].sum(axis=0), kind="stable")[:TOP_TAG_COUNT]
        counts = [has_tag[user.select_top({tags[0]: weight}), tags[0]].sum() for weight in WEIGHTS]
        for weight, count in zip(WEIGHTS, counts, strict=True):
            samples[f"Places of 10 that a random tag takes at weight {weight}"].append(count)
        samples["Users for whom a higher weight lowered that"].append(counts != sorted(counts))
        samples["Places that a most shown tag keeps at weight -1"] += [
            has_tag[user.select_top({t: -1}), t].sum() for t in shown
        ]
        for tag in shown.tolist():
            blocked, removed = (
                user.rank_with_edit(catalogue, tag, action) for action in (EditAction.BLOCK, EditAction.REMOVE)
            )
            samples["Places that a most shown tag keeps when blocked"].append(has_tag[blocked.items, tag].sum())
            reasons = (reason for index in range(LIST_LENGTH) for reason in removed.reasons.get_item_reasons(index))
            left = sum(abs(size) for cause, size in reasons if cause == (ReasonKind.TAG, tag))
            samples["What it adds to a list when removed"].append(left)
        raised = [tag for tag in tags if tag not in shown][:5]
        five = has_tag[user.select_top(dict.fromkeys(raised, 1))]
        samples["Five random tags at 1: places with any"].append(five[:, raised].any(axis=1).sum())
        for up in (2, 4):
            mixed = has_tag[user.select_top(dict.fromkeys(raised[:up], 1) | dict.fromkeys(shown[: 5 - up], -1))]
            name = f"{up} random tags at 1 and {5 - up} most shown at -1: places with"
            samples[f"{name} a raised one"].append(mixed[:, raised[:up]].any(axis=1).sum())
            samples[f"{name} a lowered one"].append(mixed[:, shown[: 5 - up]].any(axis=1).sum())
        samples["The tags' share of the personal score"].append(user.compute_tag_share())
        weights = list(user.build_profile({}).compute_display_weights())
        samples["Of a profile's five top and five bottom tags, those on one or two items"].append(
            (has_tag[:, weights[:5] + weights[-5:]].sum(axis=0) <= 2).sum()
        )
        if chosen := [tag for tag in tags if has_tag[liked.items[liked.users == number], tag].any()][:1]:
            our_result[number] = user.select_top({chosen[0]: 1}).tolist()
            popular[number] = user.select_top_by(
                np.where(has_tag[:, chosen[0]], popularity([number])[0], -np.inf)
            ).tolist()
            relevant |= (task.test.held_out.users == number) & has_tag[task.test.held_out.items, chosen[0]]
    yield from (Line(measure, f"{np.mean(values):.3f}") for measure, values in samples.items())
    within = task.test._replace(held_out=task.test.held_out.take(relevant))
    gains = [compute_metrics(within, lists).ndcg or 0 for lists in (our_result, popular)]
    yield compare_gains("nDCG@10 within a tag at weight 1", *gains, "popularity within the tag")


def measure_profiles(tasks: Tasks) -> Iterator[Line]:
    task = tasks.ml1m
    rng = np.random.default_rng(0)
    fit = fit_default_model(task).result
    train = task.test.train
    relevance = task.test.relevance
    ranker = Ranker(fit.model, relevance)
    weights = np.array(
        [
            UserVectors.from_parameters(ranker.item_parameters, UserParameters.from_profiles(fit.profiles, row)).weights
            for row in range(task.user_count)
        ]
    )
    bias = np.abs(weights.mean(axis=0)).sum() / weights.std(axis=0).sum()
    yield Line("The average user's weight for a tag, in standard deviations from 0", f"{bias:.3f}")

    numbers = rng.permutation(task.user_count)[:USERS]
    cited = []
    others = []
    lists = {}
    shown = np.ones(relevance.shape[0], bool)
    for number in numbers.tolist():
        rows = np.flatnonzero(train.users == number)
        events = train.take(rows)._replace(users=np.zeros(len(rows), np.int32))
        shares = fit.model.attribute(events, relevance)
        lists[number] = (
            User(task, fit, ranker, number)
            .select_top_by(
                ranker.score_items(
                    UserVectors.from_parameters(
                        ranker.item_parameters, UserParameters.from_profiles(sum_attributions(shares), 0)
                    )
                ).totals
            )
            .tolist()
        )
        tag = int(weights[number].argmax())
        profile = User(task, fit, ranker, number).build_profile({})
        items = [entry.item for entry in find_tag_evidence(ranker, profile, events, [tag], shown)[tag]]
        cited += rows[np.isin(train.items[rows], items)].tolist()
        others += rng.permutation(rows)[:EVIDENCE_PER_TAG].tolist()
    for name, deleted in (("the three ratings that it cites", cited), ("three random ratings", others)):
        after = fit.fold_in(
            task, train.take(np.isin(train.users, numbers) & ~np.isin(np.arange(len(train.users)), deleted))
        ).profiles
        kept = [
            UserVectors.from_parameters(ranker.item_parameters, UserParameters.from_profiles(after, row)).weights[
                weights[row].argmax()
            ]
            / weights[row].max()
            for row in numbers
        ]
        yield Line(f"What a user's top tag loses without {name}", f"{1 - np.median(kept):.1%}")
    stored = {number: User(task, fit, ranker, number).select_top({}).tolist() for number in lists}
    sampled_split = task.test._replace(held_out=task.test.held_out.take(np.isin(task.test.held_out.users, numbers)))
    gains = [compute_metrics(sampled_split, entry).ndcg or 0 for entry in (lists, stored)]
    yield compare_gains("nDCG@10 of a visitor's list", *gains, "as a stored user")
