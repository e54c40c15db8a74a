import numpy as np
import pytest
from scipy import special

from lineartag.tagging import Document, Labels
from lineartag.tagging.classifiers import sampling
from lineartag.tagging.stacking import calibration
from lineartag.tagging.stacking.calibration import fit_calibrator


def test_calibration_recovers_the_sigmoid_and_the_best_threshold():
    rng = np.random.default_rng(0)
    scores = rng.normal(-1, 0.5, 100_000).astype(np.float32)
    targets = rng.random(len(scores)) < special.expit(5 * scores + 1.5)
    calibrator = fit_calibrator(scores, targets, np.zeros_like(targets))

    def compute_f1(threshold):
        return 2 * targets[scores > threshold].sum() / ((scores > threshold).sum() + targets.sum())

    assert (calibrator.slope, calibrator.intercept) == pytest.approx((5, 1.5), abs=0.2)
    assert (
        compute_f1((special.logit(calibrator.threshold) - calibrator.intercept) / calibrator.slope)
        > max(map(compute_f1, np.linspace(-1, 0, 21))) - 0.003
    )


@pytest.mark.parametrize(
    ("scores", "targets"),
    [([], []), ([0.3], [False]), ([-3], [True]), ([1, -1], [False, True]), ([0] * 500, [False] * 490 + [True] * 10)],
)
def test_few_or_misleading_scores_give_a_conservative_threshold(scores, targets):
    calibrator = fit_calibrator(
        np.array(scores, dtype=np.float32), np.array(targets, dtype=bool), np.zeros(len(targets), bool)
    )
    assert calibrator.slope > 0
    assert calibrator.threshold >= calibration.MIN_CONFIDENCE
    assert calibrator.compute_confidences(np.float32(-1)) < calibrator.threshold


def test_sampling_is_bounded_and_keeps_rare_tags(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_LABELLED_PAGES", 20)
    monkeypatch.setattr(sampling, "MAX_UNLABELLED_PAGES", 10)
    labels = list(map(Labels, [[0]] * 1000 + [[0, 1], [2]] + [[]] * 100))
    pages = sampling.sample_pages([Document("", "text")] * len(labels), labels)
    assert len(pages) == 30
    assert {1000, 1001} <= set(pages[:20])
    assert max(pages[:20]) < 1002 <= min(pages[20:])


@pytest.mark.parametrize(
    ("page_count", "fold_count", "held_out_count"), [(0, 0, 0), (3, 3, 3), (100, 5, 100), (3000, 2, 1200)]
)
def test_folds_stop_once_enough_labels_are_held_out(page_count, fold_count, held_out_count):
    *validation_folds, last = sampling.build_validation_folds(np.ones((page_count, 1), dtype=np.int8), page_count + 7)
    assert len(validation_folds) == fold_count
    assert len({page for fold in validation_folds for page in fold.held_out_pages}) == held_out_count
    assert all(
        sorted([*fold.training_pages, *fold.held_out_pages]) == list(range(page_count + 7)) for fold in validation_folds
    )
    assert (len(last.training_pages), last.weight) == (page_count + 7, 1)


def test_bags_hold_out_each_labelled_page_once_and_split_the_unlabelled():
    folds = sampling.build_bagging_folds(np.ones((10, 1), dtype=np.int8), 30)
    assert sorted(page for fold in folds for page in fold.held_out_pages) == list(range(10))
    assert sorted(page for fold in folds for page in fold.training_pages if page >= 10) == list(range(10, 30))
    assert not any(set(fold.training_pages) & set(fold.held_out_pages) for fold in folds)
