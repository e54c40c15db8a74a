import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.base import Profiles
from lineartag.models.paper import PaperModel
from lineartag.models.paper.model import PAIRS_PER_CHUNK
from lineartag.numerics.arrays import encode_pairs
from lineartag.training.registry import deserialize_model
from models.paper.examples import ALL_PAIRS, SCALE, fit_model


def create_matrix(rows):
    return csr_array(np.array(rows, np.float32))


@pytest.fixture
def model():
    """μ = 3, b = (0.5, −1), c_00 = 2, c_01 = 3 and c_11 = 4."""
    keys = encode_pairs(np.array([0, 0, 1]), np.array([0, 1, 1]))
    return PaperModel("adjusted", SCALE, 3.0, np.float32([0.5, -1]), keys, np.float32([2, 3, 4]))


def test_new_item_baseline_is_the_mean(model):
    assert model.compute_item_baseline(np.array([1, 7, 0])).tolist() == [2, 3, 3.5]


def test_untrained_model_has_only_the_prior(name, relevance):
    model = PaperModel.create_untrained(name, SCALE)
    assert model.compute_item_baseline(np.array([0, 9])).tolist() == ([0, 0] if name == "lineartag" else [3, 3])
    assert_equal(model.adjust_relevance(relevance, np.arange(6)).toarray(), relevance.toarray())


def test_adjustments_are_keyed_by_item_and_tag(model):
    # Item 1 gained tag 0, item 2 is new, and item 0 lost tag 0 and gained the new tag 2.
    relevance = create_matrix([[1, 0.5, 0], [1, 1, 1], [0, 1, 0.5]])
    adjusted = model.adjust_relevance(relevance, np.array([1, 2, 0]))
    assert adjusted.toarray().tolist() == [[1, 2, 0], [1, 1, 1], [0, 3, 0.5]]
    assert adjusted.dtype == np.float32
    assert relevance[0, 1] == 0.5


def test_arrays_are_read_only(model):
    with pytest.raises(ValueError, match="read-only"):
        model.item_bias[0] = 1


def test_unknown_name_is_rejected():
    with pytest.raises(InvalidInputError, match="unknown model"):
        PaperModel.create_untrained("svd", SCALE)


def test_round_trip_through_memory_mapped_files(name, ratings, relevance, tmp_path):
    model, profiles = fit_model(name, ratings, relevance, 4, SCALE)
    for key, array in model.to_arrays().items():
        np.save(tmp_path / key, array, allow_pickle=False)

    loaded = PaperModel.from_arrays({path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()})

    assert loaded.name == name
    assert_equal(loaded.predict(profiles, relevance, *ALL_PAIRS), model.predict(profiles, relevance, *ALL_PAIRS))


def test_unknown_format_is_rejected(model):
    with pytest.raises(InvalidInputError, match="format 99"):
        deserialize_model({**model.to_arrays(), "format": np.array([99])})


def test_missing_array_is_named(model):
    arrays = model.to_arrays()
    del arrays["item_bias"]
    with pytest.raises(InvalidInputError, match="item_bias"):
        PaperModel.from_arrays(arrays)


@pytest.fixture
def profiles():
    return Profiles(
        np.float32([0.25, 0]), create_matrix([[1, -1], [0, 0]]), np.zeros((2, 0), np.float32), csr_array((2, 0))
    )


@pytest.mark.parametrize(
    ("user", "item", "expected"),
    [
        pytest.param(0, 0, 3 + 0.5 + 0.25 + 1 * 2 * 1 - 0.5 * 3 * 1, id="every term"),
        pytest.param(0, 1, 3 - 1 + 0.25, id="no tags"),
        pytest.param(0, 2, 3 + 0.25 + 1, id="new item with a new tag"),
        pytest.param(1, 0, 3.5, id="no ratings"),
        pytest.param(9, 0, 3.5, id="new user"),
    ],
)
def test_prediction_is_the_sum_of_its_terms(model, profiles, user, item, expected):
    relevance = create_matrix([[1, 0.5, 0], [0, 0, 0], [1, 0, 1]])
    predicted = model.predict(profiles, relevance, np.array([user]), np.array([item]))
    assert predicted.tolist() == [expected]
    assert predicted.dtype == np.float32


@pytest.mark.parametrize("count", [0, 2 * PAIRS_PER_CHUNK + 1])
def test_predictions_keep_the_input_order(model, profiles, relevance, count):
    expected = model.predict(profiles, relevance, *np.indices((2, 6)).reshape(2, -1)).reshape(2, 6)
    users, items = np.random.default_rng(0).integers([2, 6], size=(count, 2)).T
    assert_allclose(model.predict(profiles, relevance, users, items), expected[users, items])


@pytest.mark.parametrize(("user", "item"), [(-1, 0), (0, -1), (0, 6)])
def test_predict_rejects_indices_out_of_range(model, profiles, relevance, user, item):
    with pytest.raises(InvalidInputError, match="indices must be"):
        model.predict(profiles, relevance, np.array([user]), np.array([item]))
