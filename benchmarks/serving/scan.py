"""`Recommend` beside an exact NumPy scan of the whole catalogue, and what a new item costs."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.serving.site import Site, format_quantiles, measure_durations
from benchmarks.table import Line
from lineartag.client import Item, ItemTag
from lineartag.errors import NotFoundError
from lineartag.models.base import ItemParameters
from lineartag.ranking.filters import Filter, build_exclusion_mask
from lineartag.ranking.profile.overrides import UserState
from lineartag.ranking.retrieval.user_vectors import UserVectors
from lineartag.runtime.settings import load_settings
from lineartag.storage.models.snapshots import load_snapshot
from lineartag.storage.store import Store

USERS = 100
COUNT = 10
NEW_ITEMS = 20
# The weights that are set, the tags that are blocked, and how many tags each filter names.
CASES: dict[str, tuple[list[float], int, dict[str, int]]] = {
    "as learned": ([], 0, {}),
    "with five edits": ([1, 0.5, -0.5, -1], 1, {}),
    "with filters": ([], 0, {"any_tags": 5, "no_tags": 2}),
    "with five edits and filters": ([1, 0.5, -0.5, -1], 1, {"any_tags": 5, "no_tags": 2}),
}


def compare_with_scan(site: Site) -> Iterator[Line]:
    """The call is timed over gRPC, with reasons. The scan is handed the user's weights and the items that qualify."""
    with Store(load_settings()) as store:
        snapshot = load_snapshot(store, site.client.get_status().model_version)
        catalogue = snapshot.catalogue
        users = iter(site.rng.sample(site.users, USERS * len(CASES)))
        for name, (weights, blocks, filters) in CASES.items():
            calls = []
            scans = []
            for _, user in zip(range(USERS), users, strict=False):
                # Tags are drawn as often as they are used.
                drawn = dict.fromkeys(site.rng.choices(catalogue.relevance.indices, k=100))
                tags = iter([catalogue.tags.names[key] for key in drawn])
                site.client.edit_profile(user, [], reset_all=True)
                for weight in weights:
                    site.client.set_tag(user, next(tags), weight)
                for _ in range(blocks):
                    site.client.block_tag(user, next(tags))
                request_filter = {field: [next(tags) for _ in range(count)] for field, count in filters.items()}
                (view,) = store.cache.read_user_views([user], snapshot.version)[1]
                profile = snapshot.build_profile(view.profile.to_parameters(), view.state or UserState())
                keys = {field: catalogue.tags.get_keys(names) for field, names in request_filter.items()}
                allowed = np.flatnonzero(~build_exclusion_mask(catalogue, Filter(**keys), profile, 0))
                scans.append(partial(_scan, snapshot.ranker.item_parameters, profile.vectors, allowed))
                calls.append(partial(site.client.recommend, user, COUNT, filter=request_filter))
            our_result = measure_durations(calls)
            peer_result = measure_durations(scans)
            match_count = sum(
                len({entry.item.id for entry in call().recommendations} & {catalogue.items[key].id for key in scan()})
                for call, scan in zip(calls, scans, strict=True)
            )
            comparison = (
                f"{sum(peer_result) / sum(our_result):.1f}× by the means, recall@10 {match_count / (USERS * COUNT):.3f}"
            )
            yield Line(
                f"`Recommend`, {name}",
                format_quantiles(our_result),
                f"{format_quantiles(peer_result)}, NumPy",
                comparison,
            )


def measure_new_items(site: Site) -> Iterator[Line]:
    def add(item: str) -> None:
        site.client.write_items([Item(id=item, tags=[ItemTag(name=site.pick_tag())])])
        while True:
            try:
                site.client.rank(site.pick_user(), [item])
                return
            except NotFoundError:
                time.sleep(0.01)

    site.pick_user(), site.pick_tag()
    adding = (partial(add, f"added-{time.time_ns()}") for _ in range(NEW_ITEMS))
    yield Line("From sending a new item to a list that has it", format_quantiles(measure_durations(adding)))


def _scan(item_parameters: ItemParameters, user_vectors: UserVectors, allowed: NDArray[np.intp]) -> NDArray[Any]:
    scores = item_parameters.item_factors @ user_vectors.factors
    scores += item_parameters.baseline
    scores += item_parameters.relevance @ user_vectors.weights.astype(np.float32)
    sources, slots = np.divmod(user_vectors.history.indices, item_parameters.history_slot_count)
    for slot, similarity in enumerate(item_parameters.item_similarities):
        rows = similarity[sources[slots == slot]]
        weights = user_vectors.history.values[slots == slot]
        np.add.at(scores, rows.indices, rows.data * np.repeat(weights, np.diff(rows.indptr)))
    return allowed[np.argpartition(scores[allowed], -COUNT)[-COUNT:]]
