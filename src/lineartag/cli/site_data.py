"""Reads a site's own data for the `evaluate` commands."""

from scipy.sparse import csr_array

from lineartag.models.interactions import FeedbackColumns
from lineartag.numerics.types import TimeArray
from lineartag.records import FeedbackPolicy


def read_site_data() -> tuple[FeedbackColumns, csr_array, TimeArray, FeedbackPolicy]:
    """Return the site's feedback, its items' relevances and publish times, and its feedback policy."""
    from lineartag.runtime.settings import load_settings  # Evaluating files needs no database driver.
    from lineartag.storage.models.training_data import read_publish_times, read_training_data
    from lineartag.storage.store import Store

    with Store(load_settings()) as store, store.database.snapshot() as snapshot:
        data = read_training_data(snapshot)
        return data.feedback, data.relevance, read_publish_times(snapshot), store.settings.policy
