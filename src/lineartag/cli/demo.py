"""`lineartag up --demo`: loads the sample, fits a model, and prints a list and example commands."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from lineartag import sample
from lineartag.cli import display
from lineartag.cli.waiting import wait_for_job, wait_for_tagger
from lineartag.client import Client
from lineartag.records import Feedback, RatingScale
from lineartag.records.pages import Page
from lineartag.runtime.progress import print_notice
from lineartag.runtime.settings import load_settings
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.jobs.job_queue import JobKind, submit_job
from lineartag.storage.models.versions import UNTRAINED, get_served_version
from lineartag.storage.pages.contents import write_pages
from lineartag.storage.store import Store
from lineartag.storage.users.feedback import write_feedback

SAMPLE_SCALE = RatingScale(0.5, 5.0)
DISPLAYED_FILM_COUNT = 5
DISPLAYED_TAG_COUNT = 3


def show_demo(sign_in_link: str) -> None:
    with Store(load_settings()) as store:
        if not _load_sample(store):
            print_notice("The sample was not loaded: the database has data. Set LINEARTAG_HOME to a new directory.")
            return
        if store.database.run_query(get_served_version) is UNTRAINED:
            wait_for_tagger(store)
            wait_for_job(store, store.database.run_query(submit_job, JobKind.REFIT, {}))
    with Client() as client:
        display.print_lines(_format_introduction(client, sign_in_link))


def _load_sample(store: Store) -> bool:
    """Load the sample if the database is empty, and return whether the database has it.

    Simulated ratings must never be mixed with those of a real deployment.
    """
    films = sample.films()
    scale = store.settings.scale
    with store.write() as transaction:
        transaction.lock_catalogue()
        if fetch_value(transaction.connection, "select exists (select from items)"):
            return bool(fetch_value(transaction.connection, "select has_sample from site"))
        tagged_ids = sample.select_tagged_films(films)
        pages = [_build_page(film, is_tagged=film.id in tagged_ids) for film in films]
        simulated = sample.simulate_ratings(films)
        now = datetime.now(UTC)
        ratings = [
            Feedback(
                user,
                film,
                scale.low + scale.span * (rating - SAMPLE_SCALE.low) / SAMPLE_SCALE.span,
                time=now - timedelta(seconds=age),
            )
            for (user, film, rating), age in zip(simulated, sample.simulate_ages(films, simulated), strict=True)
        ]
        untagged_count = len(films) - len(tagged_ids)
        print_notice(f"Loading {len(films)} films ({untagged_count} untagged) and {len(ratings):,} simulated ratings")
        write_pages(transaction, pages)
        write_feedback(transaction, ratings)
        transaction.connection.execute("update site set has_sample = true")
    return True


def _build_page(film: sample.Film, *, is_tagged: bool) -> Page:
    tags = film.tags if is_tagged else ()
    return Page.from_fields(film.description, film.id, tags=tags, title=film.title, summary=film.description)


def _format_introduction(client: Client, sign_in_link: str) -> Iterator[str]:
    user = sample.DEMO_USER
    response = client.recommend(user, DISPLAYED_FILM_COUNT)
    command = os.environ.get("LINEARTAG_LAUNCHER", "") + "lineartag"
    yield ""
    yield "The sample's raters and times are simulated. Its tags are model-labelled, or predicted by the tagger."
    yield ""
    yield from display.format_profile(client.get_profile(user), DISPLAYED_TAG_COUNT)
    yield ""
    yield f"Recommended for {user}. Each score is the sum of the reasons under it."
    yield from display.format_list(response)
    yield ""
    yield "Edit this profile in a browser:"
    yield "  " + sign_in_link.replace("#/?", f"#/recommended?user={user}&")
    yield ""
    yield "Or try these, from another terminal if this one is busy:"
    for recommendation in response.recommendations[:1]:
        yield f"  {command} rate {user} {recommendation.item.id} 1"
    yield f"  {command} profile set {user} western 1"
    yield f"  {command} profile block {user} horror"
    yield f"  {command} recommend {user}"
    yield "For data of your own, start without --demo and with LINEARTAG_HOME set to a new directory."
    yield ""
