"""The explicit MF, on ratings that are generated from a known model."""

import subprocess
import sys
from typing import NamedTuple

import jax
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.models.base import Interactions, TrainingSet
from lineartag.models.pooled.components.explicit_mf import svrg
from lineartag.models.pooled.components.explicit_mf.model import ExplicitMFConfig, ExplicitMFModel
from lineartag.models.pooled.components.explicit_mf.posterior import GaussianPosterior, SufficientStatistics
from lineartag.models.pooled.components.explicit_mf.rating_matrix import RatingMatrix
from lineartag.models.pooled.components.explicit_mf.training import fit_explicit_mf, fold_in_explicit_mf
from lineartag.records import RatingScale

SCALE = RatingScale(1, 5)
USER_COUNT = 300
ITEM_COUNT = 200
TAG_COUNT = 12
FIRST_UNRATED = 180
NOISE = 0.3
# Each rank is compiled separately, so the tests use only this one and the default.
RANK = 7
CONFIG = ExplicitMFConfig(rank=RANK)
DEFAULT_CONFIG = ExplicitMFConfig()


def create_interactions(users, items, ratings, recency=1):
    return Interactions.create(users, items, ratings, recency=recency)


def fit_ratings(
    interactions, relevance, user_count, scale, config=DEFAULT_CONFIG, start=None, progress=lambda *_: None
):
    return fit_explicit_mf(TrainingSet(interactions, relevance, user_count, scale), config, start, progress)


def fold_in_users(model, interactions, relevance, user_count, config=DEFAULT_CONFIG):
    return fold_in_explicit_mf(model, TrainingSet(interactions, relevance, user_count, model.scale), config)


def predict_all(model, interactions, relevance, user_count):
    """Return the predictions [users × items] for the users folded in from `interactions`."""
    users, items = np.indices((user_count, relevance.shape[0]), np.int32).reshape(2, -1)
    profiles = fold_in_users(model, interactions, relevance, user_count)
    return model.predict(*profiles, relevance, users, items).reshape(user_count, -1)


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


class Dataset(NamedTuple):
    interactions: Interactions
    relevance: csr_array
    truth: np.ndarray  # ratings without noise [users × items]

    def fit_model(self, interactions=None, **options):
        return fit_ratings(
            interactions or self.interactions, self.relevance, USER_COUNT, SCALE, **{"config": CONFIG} | options
        )

    def compute_errors(self, model, interactions=None):
        return predict_all(model, interactions or self.interactions, self.relevance, USER_COUNT) - self.truth


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    tags = (rng.random((ITEM_COUNT, TAG_COUNT)) < 0.25) * rng.uniform(0.5, 1, (ITEM_COUNT, TAG_COUNT))
    item_factors = tags @ rng.normal(0, 0.2, (TAG_COUNT, 3)) + rng.normal(0, 0.08, (ITEM_COUNT, 3))
    item_bias = tags @ rng.normal(0, 0.2, TAG_COUNT) + rng.normal(0, 0.1, ITEM_COUNT)
    truth = 3 + rng.normal(0, 0.3, (USER_COUNT, 1)) + item_bias + rng.normal(size=(USER_COUNT, 3)) @ item_factors.T
    users, items = np.nonzero(rng.random((USER_COUNT, FIRST_UNRATED)) < 0.25)
    ratings = (truth[users, items] + rng.normal(0, NOISE, len(users))).clip(1, 5)
    return Dataset(create_interactions(users, items, ratings), csr_array(tags.astype(np.float32)), truth.clip(1, 5))


@pytest.fixture(scope="module")
def model(dataset):
    return dataset.fit_model()


def test_fit_recovers_the_generating_model(dataset, model):
    assert compute_rms(dataset.compute_errors(model)[:, :FIRST_UNRATED]) < 0.5 * NOISE
    assert model.noise**0.5 * model.unit == pytest.approx(NOISE, rel=0.25)


def test_default_rank_does_not_overfit_small_data(dataset):
    assert (
        compute_rms(dataset.compute_errors(dataset.fit_model(config=ExplicitMFConfig()))[:, :FIRST_UNRATED])
        < 0.6 * NOISE
    )


def test_unrated_items_are_predicted_from_tags(dataset, model):
    unrated = dataset.truth[:, FIRST_UNRATED:]
    assert compute_rms(dataset.compute_errors(model)[:, FIRST_UNRATED:]) < 0.65 * compute_rms(
        unrated - unrated.mean(axis=1, keepdims=True)
    )


def test_implicit_feedback_sets_the_prior_mean():
    rng = np.random.default_rng(0)
    same_group = np.arange(USER_COUNT)[:, None] % 2 == np.arange(ITEM_COUNT) % 2
    users, items = np.nonzero(rng.random(same_group.shape) < np.where(same_group, 0.3, 0.05))
    interactions = create_interactions(
        users, items, np.where(same_group[users, items], 4, 2) + rng.normal(0, NOISE, len(users))
    )
    no_tags = csr_array((ITEM_COUNT, 0), dtype=np.float32)
    model = fit_ratings(interactions, no_tags, USER_COUNT, SCALE, config=CONFIG)
    ratings = predict_all(model, create_interactions([0] * 20 + [1], range(0, 42, 2), np.nan), no_tags, 2)
    after_twenty, after_one = ratings[:, ::2].mean(axis=1) - ratings[:, 1::2].mean(axis=1)
    assert after_twenty > 0.5
    assert abs(after_one) < 0.2 * after_twenty


def test_warm_start_matches_in_half_the_iterations(dataset, model):
    start = dataset.fit_model(dataset.interactions.take(np.arange(len(dataset.interactions.users)) % 10 > 0))
    reports = []
    warm = dataset.fit_model(start=start, progress=lambda *report: reports.append(report))
    assert reports == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert compute_rms(dataset.compute_errors(warm)) < 1.03 * compute_rms(dataset.compute_errors(model))


@pytest.mark.parametrize("start", [None, ExplicitMFModel.create_untrained(SCALE)])
def test_fit_is_invariant_to_order(dataset, model, start):
    shuffled = dataset.interactions.take(np.random.default_rng(1).permutation(len(dataset.interactions.users)))
    np.testing.assert_allclose(
        dataset.compute_errors(dataset.fit_model(shuffled, start=start)), dataset.compute_errors(model), atol=1e-5
    )


def test_fit_is_invariant_to_the_rating_scale(dataset, model):
    percent = dataset.interactions._replace(ratings=(dataset.interactions.ratings - 1) * 25)
    rescaled_model = fit_ratings(percent, dataset.relevance, USER_COUNT, RatingScale(0, 100), config=CONFIG)
    ratings = predict_all(rescaled_model, percent, dataset.relevance, USER_COUNT) / 25 + 1
    np.testing.assert_allclose(
        ratings, predict_all(model, dataset.interactions, dataset.relevance, USER_COUNT), atol=1e-3
    )


def test_fold_in_weights_ratings_by_decay(dataset, model):
    def predict_mean(recency):
        interactions = create_interactions([0] * 20, range(20), np.repeat([5, 1], 10), np.repeat([1, recency], 10))
        return predict_all(model, interactions, dataset.relevance, 1).mean()

    assert predict_mean(1) + 0.3 < predict_mean(0.3) < predict_mean(0.001) - 0.3


def test_fit_ignores_fully_decayed_ratings(dataset):
    is_decayed = np.arange(len(dataset.interactions.users)) % 4 == 0
    interactions = create_interactions(
        *dataset.interactions[:2], np.where(is_decayed, 1, dataset.interactions.ratings), np.where(is_decayed, 1e-4, 1)
    )
    assert (
        compute_rms(dataset.compute_errors(dataset.fit_model(interactions), interactions)[:, :FIRST_UNRATED])
        < 0.65 * NOISE
    )


def test_parameters_sum_to_the_prediction(dataset, model):
    bias, factors = fold_in_users(model, dataset.interactions, dataset.relevance, USER_COUNT)
    baseline = model.compute_item_baseline(dataset.relevance, np.arange(ITEM_COUNT))
    tag_factors = model.unit * model.tag_factors
    item_factors = model.unit * model.item_factors
    ratings = baseline + bias[:, None] + factors @ (dataset.relevance @ tag_factors + item_factors).T
    np.testing.assert_allclose(
        ratings.clip(1, 5), predict_all(model, dataset.interactions, dataset.relevance, USER_COUNT), atol=1e-5
    )
    assert {part.dtype for part in (bias, factors, baseline, tag_factors, item_factors)} == {np.dtype(np.float32)}
    assert np.abs(factors.mean(axis=0)).max() < 0.1
    assert not item_factors[FIRST_UNRATED:].any()


def test_new_items_and_tags_need_no_refit(dataset, model):
    tags = np.pad(dataset.relevance.toarray(), ((0, 1), (0, 1)))
    tags[-1] = tags[FIRST_UNRATED]
    tags[:, -1] = 1
    extended = csr_array(tags)
    ratings = predict_all(model, dataset.interactions, extended, USER_COUNT)
    np.testing.assert_allclose(
        ratings[:, :-1], predict_all(model, dataset.interactions, dataset.relevance, USER_COUNT), atol=1e-5
    )
    np.testing.assert_allclose(ratings[:, -1], ratings[:, FIRST_UNRATED], atol=1e-5)

    after_like, after_dislike = predict_all(
        model, create_interactions([0, 1], [ITEM_COUNT, ITEM_COUNT], [5, 1]), extended, 2
    )[:, FIRST_UNRATED]
    assert after_like > after_dislike + 1


def test_retagging_changes_only_unrated_baselines(dataset, model):
    items = np.arange(ITEM_COUNT)
    is_changed = model.compute_item_baseline(dataset.relevance[:, ::-1], items) != model.compute_item_baseline(
        dataset.relevance, items
    )
    assert not is_changed[:FIRST_UNRATED].any()
    assert is_changed[FIRST_UNRATED:].any()


def test_round_trip_through_memory_mapped_files(dataset, model, tmp_path):
    for index, original in enumerate([model, ExplicitMFModel.create_untrained(SCALE)]):
        mapped = {}
        for name, array in original.to_arrays().items():
            np.save(tmp_path / f"{index}{name}.npy", array, allow_pickle=False)
            mapped[name] = np.load(tmp_path / f"{index}{name}.npy", mmap_mode="r")
        loaded = ExplicitMFModel.from_arrays(mapped)
        np.testing.assert_equal(loaded.to_arrays(), original.to_arrays())
        np.testing.assert_array_equal(dataset.compute_errors(loaded), dataset.compute_errors(original))


def test_stored_array_names_are_pinned(model):
    assert set(model.to_arrays()) == {
        *("low", "high", "mean", "unit", "noise", "tag_factors", "bias_coefficients", "common_factors"),
        *("new_item_variance", "item_bias", "item_factors", "item_variance", "item_trust", "user_variance"),
        *("company_embeddings", "company_activity", "company_centre"),
    }


def test_each_hyperparameter_affects_predictions(dataset):
    def predict_ratings(config):
        model = dataset.fit_model(config=config)
        profiles = fold_in_users(model, dataset.interactions, dataset.relevance, USER_COUNT, config=config)
        return model.predict(*profiles, dataset.relevance, np.zeros(ITEM_COUNT, np.int32), np.arange(ITEM_COUNT))

    config = ExplicitMFConfig(rank=RANK, max_learned_rank=2, iteration_count=2)
    predicted = predict_ratings(config)
    for field in set(config.__struct_fields__) - {"rank"}:
        changed = msgspec.structs.replace(config, **{field: 2 * getattr(config, field)})
        assert not np.array_equal(predict_ratings(changed), predicted), field


@pytest.mark.parametrize(("user", "item"), [(-1, 0), (USER_COUNT, 0), (0, -1), (0, ITEM_COUNT)])
def test_indices_out_of_range_are_rejected(dataset, model, user, item):
    interactions = create_interactions([user], [item], 3)
    with pytest.raises(InvalidInputError):
        dataset.fit_model(interactions)
    with pytest.raises(InvalidInputError):
        fold_in_users(model, interactions, dataset.relevance, USER_COUNT)
    with pytest.raises(InvalidInputError):
        model.predict(
            np.zeros(USER_COUNT),
            np.zeros((USER_COUNT, RANK)),
            dataset.relevance,
            interactions.users,
            interactions.items,
        )


@settings(max_examples=15)
@given(user=st.integers(0, USER_COUNT - 1), seed=st.integers(0, 1000))
def test_fold_in_depends_only_on_the_user(dataset, model, user, seed):
    user_rows = dataset.interactions.take(
        np.random.default_rng(seed).permutation(np.flatnonzero(dataset.interactions.users == user))
    )
    rated_relevance = csr_array(dataset.relevance.toarray() * np.isin(np.arange(ITEM_COUNT), user_rows.items)[:, None])
    single = fold_in_users(model, user_rows._replace(users=np.ones_like(user_rows.users)), rated_relevance, 2)
    for actual, expected in zip(
        single, fold_in_users(model, dataset.interactions, dataset.relevance, USER_COUNT), strict=True
    ):
        np.testing.assert_allclose(actual[1], expected[user], atol=1e-5)
        assert not actual[0].any()


@pytest.mark.parametrize(
    ("correlation", "tolerance"), [(0, 0.05), (1, 0.25)], ids=["independent items", "correlated items"]
)
@pytest.mark.parametrize("count", [1, 5, 100, 3000])
def test_svrg_converges_to_the_posterior_mean(count, correlation, tolerance):
    rng = np.random.default_rng(count)
    columns = 1 + RANK
    vectors = (rng.normal(0, 0.3, (count, columns)) + correlation * rng.normal(0, 0.3, columns)).astype(np.float32)
    items = GaussianPosterior.from_point(vectors)._replace(variance=np.full_like(vectors, 0.01))
    interactions = create_interactions(
        [0] * count, range(count), rng.normal(1, 1, count), rng.random(count, np.float32)
    )
    ratings = RatingMatrix.from_interactions(interactions, (1, count), mean=0, unit=1)
    point = prior_mean = np.full((1, columns), 0.1, np.float32)
    statistics = SufficientStatistics.from_posterior(ratings.weights, items)
    loss = statistics.build_loss(np.float32([2]), prior_mean, np.ones(columns, np.float32))
    for _ in range(12):
        point, [squared_error] = svrg.run_svrg_pass(ratings, items, loss, point)

    inputs = np.column_stack([np.ones(count), vectors[:, 1:]])
    targets = interactions.ratings - vectors[:, 0]
    variance_sum = np.diag([0] + [0.01 * interactions.recency.sum()] * RANK)
    hessian = 2 * ((interactions.recency * inputs.T) @ inputs + variance_sum) + np.eye(columns)
    exact = np.linalg.solve(hessian, 2 * (interactions.recency * targets) @ inputs + prior_mean[0])
    error = point[0] - exact
    assert np.sqrt(error @ hessian @ error) < tolerance  # in posterior standard deviations
    assert squared_error == pytest.approx(interactions.recency @ (targets - inputs @ point[0]) ** 2, rel=1e-3, abs=1e-5)


FEW_TAGS = csr_array(np.eye(4, 3, dtype=np.float32))
ALL_PAIRS = np.indices((3, 4)).reshape(2, -1)


@pytest.mark.parametrize(
    ("interactions", "expected"),
    [
        pytest.param(create_interactions([], [], []), 3, id="no ratings"),
        pytest.param(create_interactions(*ALL_PAIRS, np.nan), 3, id="no rating values"),
        pytest.param(create_interactions([1], [2], 4), 4, id="one rating"),
        pytest.param(create_interactions(*ALL_PAIRS, 5), 5, id="only likes"),
    ],
)
def test_constant_ratings_give_constant_predictions(interactions, expected):
    model = fit_ratings(interactions, FEW_TAGS, 3, SCALE)
    np.testing.assert_allclose(predict_all(model, interactions, FEW_TAGS, 3), expected, atol=0.02)
    [after_dislike] = predict_all(model, create_interactions([0], [2], 1), FEW_TAGS, 1)
    assert 1 <= after_dislike[2] < expected


@pytest.mark.parametrize(
    "tags",
    [np.zeros((4, 0)), np.zeros((4, 3)), np.outer([0, 1, 0, 0.01], np.ones(1000))],
    ids=["no tags", "unused tags", "a thousand tags"],
)
def test_single_user_order_is_recovered(tags):
    interactions = create_interactions([0, 0, 0], [0, 1, 2], [1, 5, 3])
    relevance = csr_array(tags.astype(np.float32))
    [ratings] = predict_all(fit_ratings(interactions, relevance, 1, SCALE), interactions, relevance, 1)
    assert ratings[0] < ratings[2] < ratings[1]
    assert 1 < ratings[3] < 5


@settings(max_examples=60)
@given(
    feedback=st.dictionaries(
        st.tuples(st.integers(0, 5), st.integers(0, 7)),
        st.tuples(st.sampled_from([0, 0.3, 1, np.nan]), st.sampled_from([1e-30, 0.01, 1])),
    ),
    scale=st.sampled_from([SCALE, RatingScale(0, 0.001), RatingScale(-1e6, 1e6)]),
    tag_count=st.sampled_from([0, 2, 1000]),
)
def test_small_inputs_give_finite_parameters(feedback, scale, tag_count):
    users, items, fractions, recency = (
        np.float32([(*pair, *event) for pair, event in feedback.items()]).reshape(-1, 4).T
    )
    interactions = create_interactions(users, items, scale.low + fractions * scale.span, recency)
    relevance = csr_array(np.random.default_rng(0).random((8, tag_count), np.float32) * np.float32([[0], [1]] * 4))
    model = fit_ratings(interactions, relevance, 6, scale, config=ExplicitMFConfig(iteration_count=3))
    for array in (*model.to_arrays().values(), *fold_in_users(model, interactions, relevance, 6)):
        assert np.isfinite(array).all()


def test_fold_in_compiles_once_per_padded_size(dataset, model, caplog):
    def fold_in_and_count(user_count, item_count):
        users, items = np.indices((user_count, item_count)).reshape(2, -1)
        fold_in_users(model, create_interactions(users, items, 4), dataset.relevance, user_count)
        return sum("Finished XLA compilation" in message for message in caplog.messages)

    jax.clear_caches()
    with jax.log_compiles():
        assert [fold_in_and_count(*shape) for shape in [(1, 1), (1, 200), (0, 0), (10, 100)]] == [1, 1, 1, 1]
        assert [fold_in_and_count(*shape) for shape in [(20, 100), (3000, 1), (300, 200)]] == [2, 2, 2]


def test_fold_in_of_a_history_longer_than_a_batch():
    count = 2 * svrg.RATINGS_PER_BATCH
    interactions = create_interactions(
        [0] + [1] * count + [2], [0, *range(count), 0], [5, *np.repeat([2, 5], count // 2), 5]
    )
    bias, _ = fold_in_users(
        ExplicitMFModel.create_untrained(SCALE), interactions, csr_array((count, 0), dtype=np.float32), 3
    )
    assert bias[1] == pytest.approx(3.5 - SCALE.midpoint, abs=0.01)
    assert bias[0] == pytest.approx(bias[2])


def test_only_training_imports_jax_and_it_initializes_no_backend():
    code = """
import sys, lineartag.models.pooled.components.explicit_mf
print("jax" in sys.modules)
import lineartag.models.pooled.components.explicit_mf.training, jax._src.xla_bridge as bridge
print(bridge.backends_are_initialized())
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["False", "False"]
