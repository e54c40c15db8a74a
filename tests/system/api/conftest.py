import itertools

import pytest

from lineartag import sample
from lineartag.client import Feedback
from lineartag.storage.backends.postgres import iter_chunks
from lineartag.v1.wire import MAX_BATCH_ROWS
from support import Stack

from .helpers import make_item

user_indices = itertools.count()


@pytest.fixture(scope="package")
def films(new_servers, tmp_path_factory):
    """A trained stack with the sample data, which tests may modify. Its two workers expose any per-process state."""
    with Stack(tmp_path_factory.mktemp("films"), recommender_workers=2, **new_servers()).running() as stack:
        catalogue = sample.films()
        stack.client.write_items(make_item(film.id, *film.tags, title=film.title) for film in catalogue)
        for chunk in iter_chunks(sample.simulate_ratings(catalogue), MAX_BATCH_ROWS):
            stack.client.write_feedback(
                Feedback(user_id=user, item_id=film, value=rating) for user, film, rating in chunk
            )
        stack.run("train", "--wait")
        yield stack


@pytest.fixture
def client(films):
    return films.client


@pytest.fixture
def fan(films, client):
    """A new user who has rated three space films 5, and two romances 1."""
    user = f"fan-{next(user_indices)}"
    for tag, count, rating in (("space", 3, 5), ("romance", 2, 1)):
        items = itertools.islice(client.list_items(all_tags=[tag], no_tags={"space", "romance"} - {tag}), count)
        client.write_feedback(Feedback(user_id=user, item_id=item.id, value=rating) for item in items)
    films.wait_for_weights(user)
    return user
