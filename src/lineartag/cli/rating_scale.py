"""The command `lineartag rating-scale`."""

import click

from lineartag.cli.parameters import ALLOW_NEGATIVE_NUMBERS
from lineartag.cli.store_connection import get_store
from lineartag.cli.waiting import await_service_restart
from lineartag.errors import PreconditionError
from lineartag.records import RatingScale
from lineartag.runtime.logs import format_count
from lineartag.runtime.settings import load_settings
from lineartag.storage.admin.restores import renew_site_id
from lineartag.storage.jobs.job_queue import JobKind, submit_job
from lineartag.storage.users.rating_scale import change_scale


@click.command("rating-scale", context_settings=ALLOW_NEGATIVE_NUMBERS)
@click.argument("bounds", metavar="[MIN MAX]", nargs=2, type=float, required=False)
@click.option("--convert", is_flag=True, help="Map the stored ratings linearly onto the new scale.")
def configure_rating_scale(bounds: tuple[float, float] | None, convert: bool) -> None:
    """Print the site's rating scale, or change it. A change restarts the services and starts a refit."""
    store = get_store()
    old_scale = store.settings.scale
    new_scale = RatingScale(*bounds) if bounds else old_scale
    if new_scale == old_scale:
        click.echo(f"The rating scale is {old_scale}.")
        return
    if load_settings().override_scale(new_scale) != new_scale:
        raise PreconditionError(
            f"rating_min and rating_max set the scale to {old_scale}. Unset them, and restart the stack first."
        )
    with await_service_restart(store):
        with store.database.transaction() as transaction:
            rating_count = change_scale(transaction, old_scale, new_scale, convert=convert)
            if rating_count:
                # Forced, because the earlier versions' errors are on the old scale.
                submit_job(transaction, JobKind.REFIT, {"force": True})
            renew_site_id(transaction)
        message = f"The rating scale is now {new_scale}."
        if rating_count:
            action = "Converted" if convert else "Kept the values of"
            message += f" {action} {format_count(rating_count, 'rating')}, and started a refit."
        click.echo(message)
