"""Reranking that trades some score for diversity, or for a quota of new items."""

import numpy as np
from numpy.typing import NDArray

from lineartag.numerics.arrays import build_mask
from lineartag.ranking.catalogue.items import Catalogue
from lineartag.ranking.filters import Mask
from lineartag.ranking.retrieval.scores import ItemScores

# MMR selects from this many more top items than the list holds.
EXTRA_CANDIDATES = 200


def select_diverse_items(
    scores: ItemScores, excluded: Mask, count: int, diversity: float, catalogue: Catalogue
) -> NDArray[np.intp]:
    """Select `count` items by maximal marginal relevance (MMR), with the cosine of their TF-IDF tag vectors.

    Each step maximises (1 − diversity) · normalised score − diversity · maximum similarity to a selected item.
    """
    candidates, totals = scores.select_top_k(excluded, count + EXTRA_CANDIDATES)
    if len(candidates) < 2:
        return candidates
    relevance = (1 - diversity) * (totals - totals[-1]) / (np.ptp(totals) or 1)
    vectors = catalogue.compute_tfidf(catalogue.relevance[candidates])
    similarity = (vectors @ vectors.T).toarray()
    # There is no evidence that an untagged item differs, so it gets the maximum similarity.
    similarity[:, np.diff(vectors.indptr) == 0] = 1
    max_similarity = np.zeros(len(candidates))
    selected = []
    for _ in range(min(count, len(candidates))):
        best = int(np.argmax(relevance - diversity * max_similarity))
        selected.append(best)
        relevance[best] = -np.inf
        np.maximum(max_similarity, similarity[best], out=max_similarity)
    return candidates[selected]


def insert_new_items(
    items: NDArray[np.intp], scores: ItemScores, excluded: Mask, is_new: Mask, share: float
) -> NDArray[np.intp]:
    """Replace the last established `items` with the best new ones, evenly spaced, until `share` of them are new."""
    shortfall = max(1, round(share * len(items))) - int(is_new[items].sum())
    added, _ = scores.select_top_k(build_mask(len(excluded), excluded, ~is_new, items), shortfall)
    if not len(added):
        return items
    kept = np.delete(items, np.flatnonzero(~is_new[items])[-len(added) :])
    positions = np.ceil(np.arange(1, len(added) + 1) * len(kept) / (len(added) + 1)).astype(np.intp)
    return np.insert(kept, positions, added)
