import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from lineartag.tagging.classifiers import annealing, svm, tsvm
from lineartag.tagging.classifiers.tsvm import Problem, SolverSchedule

SEMI_SUPERVISED = [tsvm.fit_tsvm, annealing.fit_annealed_svm]


def append_constant(points):
    return sparse.csr_array(np.column_stack([points, np.ones(len(points))]).astype(np.float32))


def generate_problem(seed, page_count=120, term_count=40, tag_count=4):
    """Return sparse unit vectors, and noisy labels that range from rare to common."""
    rng = np.random.default_rng(seed)
    points = rng.random((page_count, term_count)) * (rng.random((page_count, term_count)) < 0.2)
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
    scores = points @ rng.normal(size=(term_count, tag_count)) + rng.normal(scale=0.3, size=(page_count, tag_count))
    thresholds = np.diag(np.quantile(scores, np.linspace(0.95, 0.3, tag_count), axis=0))
    return append_constant(points), np.where(scores > thresholds, 1, -1).astype(np.float32)


def hide_labels(inputs, labels, labelled_count):
    labels = np.array(labels, dtype=np.float32)
    labels[labelled_count:] = 0
    return Problem(
        inputs, labels, np.rint((labels[:labelled_count] > 0).mean(axis=0) * (len(labels) - labelled_count)).astype(int)
    )


def compute_losses(weights, inputs, labels):
    return np.maximum(0, 1 - labels * (inputs @ weights)) ** 2


def compute_objective(weights, inputs, labels, costs=svm.COST):
    return (weights**2).sum(axis=0) / 2 + (costs * compute_losses(weights, inputs, labels)).sum(axis=0)


def fit_reference_weights(inputs, labels):
    solver = LinearSVC(C=svm.COST, fit_intercept=False, dual=False, tol=1e-8)
    return np.column_stack([solver.fit(inputs.toarray(), column).coef_[0] for column in labels.T])


def test_svm_matches_linear_svc():
    inputs, labels = generate_problem(0)
    np.testing.assert_allclose(svm.fit_svm(inputs, labels), fit_reference_weights(inputs, labels), atol=0.03)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.integers(2, 200), st.integers(20, 100))
def test_svm_reaches_the_minimum(seed, page_count, term_count):
    inputs, labels = generate_problem(seed, page_count, term_count)
    minimum = compute_objective(fit_reference_weights(inputs, labels), inputs, labels)
    np.testing.assert_allclose(compute_objective(svm.fit_svm(inputs, labels), inputs, labels), minimum, rtol=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_rlsc_matches_ridge_regression(seed):
    inputs, labels = generate_problem(seed)
    expected = Ridge(alpha=1 / (2 * svm.COST), fit_intercept=False).fit(inputs.toarray(), labels).coef_.T
    np.testing.assert_allclose(svm.fit_svm(inputs, labels, hinge=False), expected, atol=0.03)
    assert np.abs(svm.fit_svm(inputs, labels) - expected).max() > 0.1


def test_unknown_labels_are_ignored():
    inputs, labels = generate_problem(0)
    labels[60:, 1] = 0
    expected = fit_reference_weights(inputs[:60], labels[:60, 1:2])
    np.testing.assert_allclose(svm.fit_svm(inputs, labels)[:, 1:2], expected, atol=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_tsvm_objective_decreases_each_round(seed):
    problem = hide_labels(*generate_problem(seed, page_count=440), 40)
    costs = svm.COST * np.r_[np.ones(40), np.full(400, 40 / 400)][:, None]
    states = tsvm.iterate_rounds(problem, SolverSchedule(svm.MAX_STEPS, [1.0] * 6, 3))
    values = np.array([compute_objective(weights, problem.inputs, labels, costs) for weights, labels in states])
    assert (np.diff(values, axis=0) < 1e-4).all()
    assert (values[-1] < values[0]).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("temperature", [1.0, 0.1])
def test_annealing_objective_decreases_at_a_fixed_temperature(seed, temperature):
    problem = hide_labels(*generate_problem(seed, page_count=440), 40)
    inputs, labels, _, _ = problem

    def compute_relaxed_objective(weights, probabilities):
        p = probabilities[40:]
        relaxed = p * compute_losses(weights, inputs[40:], 1) + (1 - p) * compute_losses(weights, inputs[40:], -1)
        entropy = special.entr(p) + special.entr(1 - p)
        return compute_objective(weights, inputs[:40], labels[:40]) + 40 / 400 * (relaxed - temperature * entropy).sum(
            axis=0
        )

    values = np.array(
        [compute_relaxed_objective(*state) for state in annealing.iterate_rounds(problem, [temperature] * 6)]
    )
    assert (np.diff(values, axis=0) < 5e-3).all()
    assert (values[-1] < values[0]).all()


def test_annealing_probabilities_converge_as_temperature_falls():
    problem = hide_labels(*generate_problem(0, page_count=440), 40)
    rounds = annealing.iterate_rounds(problem, [3, 1, 0.3, 0.03])
    variances = [(probabilities * (1 - probabilities)).mean() for _, probabilities in rounds]
    assert variances == sorted(variances, reverse=True)
    assert variances[-1] < 0.01 < 0.1 < variances[0]


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 200))
def test_pseudo_labels_keep_class_balance_and_known_labels(seed, unlabelled_count):
    problem = hide_labels(*generate_problem(seed, page_count=30 + unlabelled_count), 30)
    problem = problem._replace(hints=3.0)  # Every page has evidence for every tag.
    for _, all_labels in tsvm.iterate_rounds(problem, tsvm.FULL_SCHEDULE):
        np.testing.assert_array_equal((all_labels[30:] > 0).sum(axis=0), problem.positive_counts)
        np.testing.assert_array_equal(all_labels[:30], problem.labels[:30])
    for _, probabilities in annealing.iterate_rounds(problem, annealing.TEMPERATURES):
        np.testing.assert_allclose(probabilities.sum(axis=0), problem.positive_counts, atol=0.05)
        assert not probabilities[:30].any()


@pytest.fixture
def tied_problem():
    return hide_labels(
        append_constant(np.vstack([np.eye(4), np.tile([0.8, 0.6, 0, 0], (20, 1))])), [[1]] + [[-1]] * 23, 4
    )


def test_class_balance_holds_when_scores_tie(tied_problem):
    assert (next(tsvm.iterate_rounds(tied_problem, tsvm.FULL_SCHEDULE))[1][4:] > 0).sum() == 5
    assert next(annealing.iterate_rounds(tied_problem, [0.1]))[1].sum() == pytest.approx(5, abs=0.01)


def test_positive_pseudo_label_needs_evidence(tied_problem):
    unrelated = tied_problem._replace(inputs=append_constant(np.vstack([np.eye(4, 5), np.tile(np.eye(5)[4], (20, 1))])))
    assert (next(tsvm.iterate_rounds(unrelated, tsvm.FULL_SCHEDULE))[1][4:] < 0).all()
    assert next(annealing.iterate_rounds(unrelated, [0.1]))[1].max() < 1e-3


def test_hints_break_score_ties(tied_problem):
    hinted = tied_problem._replace(hints=np.float32(0.5) * (np.arange(24) >= 19)[:, None])
    assert (next(tsvm.iterate_rounds(hinted, tsvm.FULL_SCHEDULE))[1][19:] > 0).all()
    assert (next(annealing.iterate_rounds(hinted, [0.1]))[1][19:] > 0.99).all()


@pytest.mark.parametrize("solver", SEMI_SUPERVISED)
def test_unlabelled_pages_move_the_boundary_between_clusters(solver):
    # Two vertical clusters at x = ±1, each with one labelled point, which tilts the SVM's boundary.
    sides = np.repeat([1, -1], 100)
    inputs = append_constant(
        np.vstack([[[1, 1], [-1, -1]], np.column_stack([sides, np.tile(np.linspace(-1.5, 1.5, 100), 2)])])
    )
    problem = hide_labels(inputs, np.r_[1, -1, sides][:, None], 2)

    def compute_accuracy(weights):
        return np.mean(np.sign(inputs[2:] @ weights[:, 0]) == sides)

    assert compute_accuracy(svm.fit_svm(inputs, problem.labels)) < 0.85
    assert compute_accuracy(solver(problem)) == 1


@pytest.mark.parametrize("solver", SEMI_SUPERVISED)
def test_fully_labelled_problem_reduces_to_the_svm(solver):
    inputs, labels = generate_problem(0)
    np.testing.assert_array_equal(solver(hide_labels(inputs, labels, len(labels))), svm.fit_svm(inputs, labels))
