import math

import numpy as np
import pytest
from scipy.sparse import csr_array

from lineartag.errors import InvalidInputError
from lineartag.evaluation import metrics
from lineartag.evaluation.trials import split_by_time
from lineartag.models.base import Interactions
from lineartag.models.interactions import FeedbackColumns
from lineartag.records import RatingScale


def create_interactions(*rows):
    return Interactions.create(*np.transpose(rows))


SPLIT = metrics.EvaluationSplit(
    train=create_interactions((0, 0, 5), (1, 0, 5), (1, 1, 4), (2, 2, 1)),
    held_out=create_interactions((0, 2, 4), (0, 4, np.nan), (0, 1, 3), (2, 1, 2)),
    relevance=csr_array((5, 0), dtype=np.float32),
    known_item_count=4,
    scale=RatingScale(1, 5),
)


def test_metrics_match_a_manual_calculation():
    result = metrics.compute_metrics(SPLIT, {0: [1, 2], 2: [1]}, np.array([3.0, 3.0, 4.0]))
    second_discount = 1 / math.log2(3)
    assert result.rmse == pytest.approx(math.sqrt(5 / 3))
    assert (result.ndcg, result.recall, result.coverage) == pytest.approx(
        (second_discount / (1 + second_discount), 0.5, 0.5)
    )


def test_popularity_lists_the_most_liked_known_unseen_items():
    assert metrics.evaluate_popularity(SPLIT, np.array([0, 2, 7])).lists == {
        0: [1, 3, 2],
        2: [0, 1, 3],
        7: [0, 1, 3, 2],
    }


@pytest.mark.parametrize("times", [[0] * 98 + [1, 2], [0, 1] + [2] * 98])
def test_a_split_by_time_is_rejected_if_most_feedback_has_the_same_time(times):
    rows = np.arange(100)
    feedback = FeedbackColumns(rows, rows, 0 * rows, np.ones(100), np.array(times, float))
    with pytest.raises(InvalidInputError, match="the same time"):
        split_by_time(feedback, csr_array((100, 1)), np.zeros(100), 0.2)
    assert (
        len(split_by_time(feedback._replace(times=rows // 10.0), csr_array((100, 1)), np.zeros(100), 0.2).test.users)
        == 20
    )
