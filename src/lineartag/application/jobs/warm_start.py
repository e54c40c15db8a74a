"""Whether a refit can continue from the served version."""

from typing import Any, NamedTuple

from lineartag.models.base import Model
from lineartag.models.pooled.model import PooledModel
from lineartag.storage.models.refits import Lineage
from lineartag.storage.models.snapshots import load_model
from lineartag.storage.models.versions import ModelVersion
from lineartag.storage.store import Store
from lineartag.training.trainer import ModelTrainer

# A warm refit keeps the blend and the choice of components, which suit only about as much data as they were fitted to.
MAX_EVENT_CHANGE = 0.2


class WarmStart(NamedTuple):
    model: Model
    lineage: Lineage


def find_warm_start(
    store: Store, served: ModelVersion, trainer: ModelTrainer[Any, Any], cold: Lineage
) -> WarmStart | None:
    """Return the served version, or None if the refit must be cold, and have the lineage `cold`."""
    if not served.details.get("validation", {}).get("is_temporal"):
        return None
    lineage = Lineage.from_details(served.details)
    if lineage.is_expired(cold.cold_time) or abs(cold.cold_events / lineage.cold_events - 1) > MAX_EVENT_CHANGE:
        return None
    model = load_model(store, served.number)
    if isinstance(model, PooledModel) and (model.config, model.scale) == (trainer.config, store.settings.scale):
        return WarmStart(model, lineage)
    return None
