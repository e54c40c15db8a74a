"""The rating scale, which is stored with the site because it gives the stored ratings their meaning."""

from lineartag.errors import InvalidInputError, PreconditionError
from lineartag.records import RatingScale
from lineartag.runtime.settings import Settings
from lineartag.storage.backends.postgres import Connection, fetch_value
from lineartag.storage.messaging.staged_imports import has_unfinished_imports

_RATINGS = "feedback where kind = 'rating' and not deleted"


def resolve_scale(connection: Connection, settings: Settings, *, is_service: bool) -> RatingScale:
    """Return the site's scale, storing that of `settings` if the site has none.

    A service may also replace the scale of a site without ratings. Any other mismatch raises InvalidInputError.
    """
    is_explicit = settings.rating_min is not None or settings.rating_max is not None
    stored = read_scale(connection)
    if stored is None:
        # A process without the settings must not impose the default on ratings that were stored under others.
        if is_explicit or (is_service and not count_ratings_outside(connection, settings.scale)):
            query = "update site set rating_min = %s, rating_max = %s where rating_min is null"
            connection.execute(query, [settings.scale.low, settings.scale.high])
        stored = read_scale(connection) or settings.scale
    configured = settings.override_scale(stored)
    if configured != stored:
        if not is_service or fetch_value(connection, f"select exists (select from {_RATINGS})"):
            raise InvalidInputError(
                f"rating_min and rating_max give the scale {configured}, but the site's scale is {stored}. Unset them. "
                f"To change the site's scale, then run: lineartag rating-scale {configured.low:g} {configured.high:g}"
            )
        _store_scale(connection, configured)
    return configured


def read_scale(connection: Connection) -> RatingScale | None:
    row = connection.execute("select rating_min, rating_max from site where rating_min is not null").fetchone()
    return RatingScale(*row) if row else None


def count_ratings_outside(connection: Connection, scale: RatingScale) -> int:
    query = f"select count(*) from {_RATINGS} and value not between %s and %s"
    return int(fetch_value(connection, query, [scale.low, scale.high]))


def change_scale(transaction: Connection, old: RatingScale, new: RatingScale, *, convert: bool) -> int:
    """Store the scale `new`, and return the number of stored ratings.

    With `convert`, they are mapped linearly from `old` to `new`. Without it, they must lie within `new`.
    """
    _store_scale(transaction, new)  # First, as it takes the catalogue's lock.
    transaction.execute("lock table feedback in share row exclusive mode")
    if has_unfinished_imports(transaction):
        raise PreconditionError("An import is in progress. Change the scale when it has finished.")
    if convert:
        query = """
            update feedback set value = least(greatest(%(low)s + (value - %(old_low)s) * %(factor)s, %(low)s), %(high)s)
            where kind = 'rating' and not deleted
        """
        parameters = {"low": new.low, "high": new.high, "old_low": old.low, "factor": new.span / old.span}
        return transaction.execute(query, parameters).rowcount
    count = count_ratings_outside(transaction, new)
    if count:
        raise PreconditionError(f"{count:,} of the stored ratings are outside {new}. Add --convert to map them.")
    return int(fetch_value(transaction, f"select count(*) from {_RATINGS}"))


def _store_scale(connection: Connection, scale: RatingScale) -> None:
    connection.execute("update site set rating_min = %s, rating_max = %s", [scale.low, scale.high])
