import numpy as np

from lineartag.models.base import Interactions, TrainingSet
from lineartag.models.paper.model import DEFAULT_CONFIG
from lineartag.models.paper.training import fit_paper_model
from lineartag.records import RatingScale

SCALE = RatingScale(1, 5)
# Every (user, item) of the `ratings` and `relevance` fixtures.
ALL_PAIRS = np.indices((4, 6)).reshape(2, -1)


def create_ratings(*rows):
    """Return the interactions for rows of (user, item, rating)."""
    return Interactions.create(*np.array(rows, float).reshape(-1, 3).T)


def fit_model(name, ratings, relevance, user_count, scale, config=DEFAULT_CONFIG, **options):
    return fit_paper_model(name, TrainingSet(ratings, relevance, user_count, scale), config, **options)


def compute_scores(model, relevance, profiles):
    """Return the served scores [users × items], as `ItemParameters` defines them."""
    items = model.compute_item_parameters(relevance)
    weights = profiles.factors @ items.tag_factors.T + profiles.weights.toarray()
    return items.baseline + weights @ items.relevance.toarray().T + profiles.factors @ items.item_factors.T
