"""Folds users in for a stored model version, for the trainer and for exports."""

from lineartag.models.base import Interactions, Model
from lineartag.ranking.retrieval.user_vectors import UserParameters
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.cache.stored_profiles import StoredProfile
from lineartag.storage.models.training_data import TrainingData
from lineartag.storage.models.versions import ModelPurpose, list_versions
from lineartag.storage.users.queries import UserRef
from lineartag.training.pipeline import fold_in_users


def read_fitted_revision(connection: Connection, version: int) -> int:
    """Return the catalogue revision that `version` was fitted to, which is 0 for the untrained model."""
    details = {stored.number: stored.details for stored in list_versions(connection, ModelPurpose.RECOMMENDER)}
    return int(details.get(version, {}).get("catalogue_revision", 0))


def fold_in_stored_profiles(
    data: TrainingData, interactions: Interactions, model: Model, fitted_revision: int
) -> dict[UserRef, StoredProfile]:
    """Return the profile of each user in `data`, for a `model` that was fitted to catalogue `fitted_revision`."""
    profiles = fold_in_users(model, interactions, data.compute_relevance_at(fitted_revision), len(data.users))
    stored_profiles = {}
    for row, (user, revision) in enumerate(zip(data.users, data.feedback_revisions, strict=True)):
        parameters = UserParameters.from_profiles(profiles, row)
        stored_profiles[user] = StoredProfile.from_parameters(parameters, revision, data.catalogue_revision)
    return stored_profiles
