import pytest

from .examples import build_film_data, fit_model


@pytest.fixture(scope="session")
def film_data():
    return build_film_data()


@pytest.fixture(scope="session")
def films(film_data):
    return fit_model(film_data.interactions, film_data.relevance, film_data.scale)
