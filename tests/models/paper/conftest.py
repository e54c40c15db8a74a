import numpy as np
import pytest
from scipy.sparse import csr_array

from lineartag.models.paper import SERVED_MODEL_NAMES
from models.paper.examples import create_ratings


@pytest.fixture(params=SERVED_MODEL_NAMES)
def name(request):
    return request.param


@pytest.fixture
def relevance():
    """Six items and five tags. Item 4 has no tags, and only item 5, which nobody rates, has tag 2."""
    rows = [
        [1.0, 0.5, 0.0, 0.0, 0.0],
        [0.0, 1.0, 0.0, 0.7, 0.0],
        [0.2, 0.0, 0.0, 1.0, 1.0],
        [0.0, 0.0, 0.0, 0.0, 1.0],
        [0.0, 0.0, 0.0, 0.0, 0.0],
        [1.0, 0.0, 1.0, 0.0, 0.0],
    ]
    return csr_array(np.array(rows, np.float32))


@pytest.fixture
def ratings():
    """Four users, out of order. User 2 has no ratings."""
    rows = [(3, 2, 1), (0, 1, 4), (1, 0, 1), (0, 4, 2), (0, 0, 5), (1, 3, 4.5), (1, 2, 5), (3, 1, 2), (0, 2, 1)]
    return create_ratings(*rows)
