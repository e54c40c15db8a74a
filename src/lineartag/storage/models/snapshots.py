"""Loads the data that lists are computed from: a model version and the catalogue."""

from lineartag.errors import UnavailableError
from lineartag.models.base import Model
from lineartag.models.pooled.model import PooledModel
from lineartag.ranking.catalogue.items import Catalogue
from lineartag.ranking.retrieval.ranker import Ranker
from lineartag.ranking.snapshot import ItemActivity, Snapshot
from lineartag.storage.catalogue.queries import read_catalogue_changes, read_catalogue_revision
from lineartag.storage.models.versions import UNTRAINED, ModelPurpose, load_arrays
from lineartag.storage.store import Store
from lineartag.training import registry


def load_model(store: Store, version: int) -> Model:
    """Return a recommender version. Raises UnavailableError if it is no longer stored, or has an unreadable format."""
    if version == UNTRAINED.number:
        return PooledModel.create_untrained(store.settings.scale)
    arrays = load_arrays(store.database, ModelPurpose.RECOMMENDER, version)
    if not registry.has_current_format(arrays):
        raise UnavailableError(f"Version {version} is in another release's format, and the trainer is replacing it")
    return registry.deserialize_model(arrays)


def load_snapshot(store: Store, version: int, old: Snapshot | None = None) -> Snapshot:
    """Return the current catalogue with `version`. Only the changes since `old` are read, and its activity is kept."""
    with store.database.snapshot() as connection:
        if old and read_catalogue_revision(connection) < old.catalogue.revision:
            old = None  # Postgres was restored from a backup.
        catalogue = old.catalogue if old else Catalogue()
        changes = read_catalogue_changes(connection, catalogue.revision)
    catalogue = catalogue.apply_changes(changes)
    if old and old.version == version:
        ranker = old.ranker.apply_changes(catalogue.relevance, changes.item_keys)
    else:
        ranker = Ranker(load_model(store, version), catalogue.relevance)
    activity = old.activity if old else ItemActivity()
    return Snapshot(version, catalogue, ranker, activity.resize_columns(len(catalogue.items)))
