"""Data sets for the tests of the default model, and a dense reference implementation of its score."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from lineartag import sample
from lineartag.models.base import Interactions, TrainingSet
from lineartag.models.pooled.model import PooledModel
from lineartag.records import RatingScale
from lineartag.training.registry import create_trainer
from lineartag.training.trainer import TrainingOptions

NOISE_TAG = "noise"
FIVE_STARS = RatingScale(1, 5)
SMALL_SEQUENCE = {
    "sequence.min_interactions": 1,
    "sequence.rank": 32,
    "sequence.max_state_size": 8,
    "sequence.batch_size": 4,
    "sequence.negative_count": 64,
    "sequence.epoch_count": 1,
}


@dataclass(frozen=True, eq=False)
class FilmData(TrainingSet):
    tags: list[str]
    users: list[str]

    def find_tagged(self, tag):
        return np.flatnonzero(self.relevance.toarray()[:, self.tags.index(tag)])

    def select_users(self, user_count):
        interactions = self.interactions.take(self.interactions.users < user_count)
        return replace(self, interactions=interactions, user_count=user_count)


def build_film_data():
    """Return the built-in sample, with 20 more tags that are each on one or two random films."""
    catalogue = sample.films()
    tags = sorted({tag for film in catalogue for tag in film.tags})
    noise = np.zeros((len(catalogue), 20))
    noise[np.random.default_rng(0).permutation(len(catalogue))[:30], np.arange(30) % 20] = 1
    relevance = csr_array(np.hstack([[[tag in film.tags for tag in tags] for film in catalogue], noise]), dtype="f4")
    user_ids, film_ids, ratings = zip(*sample.simulate_ratings(catalogue), strict=True)
    users, user_indices = np.unique(user_ids, return_inverse=True)
    film_indices = {film.id: index for index, film in enumerate(catalogue)}
    interactions = Interactions.create(user_indices, [film_indices[film] for film in film_ids], ratings)
    return FilmData(interactions, relevance, len(users), RatingScale(0.5, 5), tags + [NOISE_TAG] * 20, list(users))


@dataclass
class ReferenceScorer:
    model: PooledModel
    relevance: csr_array

    @property
    def item_parameters(self):
        return self.model.compute_item_parameters(self.relevance)

    def replace_catalogue(self, relevance):
        return ReferenceScorer(self.model, csr_array(relevance, dtype=np.float32))

    def fold_in(self, interactions, user_count=None):
        return self.model.fold_in(interactions, self.relevance, user_count or interactions.users.max(initial=0) + 1)

    def compute_tag_weights(self, interactions):
        profiles = self.fold_in(interactions)
        return profiles.factors @ self.item_parameters.tag_factors.T + profiles.weights.toarray()

    def compute_scores(self, interactions):
        profiles = self.fold_in(interactions)
        items = self.item_parameters
        tag_term = (profiles.factors @ items.tag_factors.T + profiles.weights.toarray()) @ items.relevance.T
        slots = enumerate(items.item_similarities)
        count = items.history_slot_count
        history_term = sum((profiles.history[:, slot::count] @ matrix).toarray() for slot, matrix in slots)
        return items.baseline + tag_term + profiles.factors @ items.item_factors.T + history_term

    def rank_items(self, interactions):
        """Return all items for each user, best first, with the seen items last."""
        scores = self.compute_scores(interactions)
        scores[interactions.users, interactions.items] = -np.inf
        return np.argsort(-scores, kind="stable")


def fit_model(interactions, relevance, scale=FIVE_STARS, config=None):
    """Fit a candidate to a random 90% of `interactions`, and then the final model to all of them."""
    data = TrainingSet(interactions, csr_array(relevance, dtype="f4"), interactions.users.max(initial=0) + 1, scale)
    is_held_out = np.random.default_rng(0).random(len(interactions.users)) < 0.1
    train = replace(data, interactions=interactions.take(~is_held_out))
    trainer = create_trainer("pooled", config)
    candidate = trainer.fit(train, TrainingOptions(validation=interactions.take(is_held_out))).model
    return ReferenceScorer(trainer.fit(data, TrainingOptions(previous=candidate)).model, data.relevance)


def reload_arrays(arrays, directory):
    """Return `arrays` as a version loads them: from read-only, memory-mapped files."""
    for name, array in arrays.items():
        assert name.isidentifier()
        np.save(directory / name, array, allow_pickle=False)
    return {name: np.load(directory / f"{name}.npy", mmap_mode="r") for name in arrays}
