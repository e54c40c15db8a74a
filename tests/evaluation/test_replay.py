"""`lineartag evaluate replay`."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from lineartag.cli.evaluate_replay import replay
from lineartag.errors import InvalidInputError
from lineartag.evaluation import replay as replay_module
from lineartag.evaluation.replay import ReplayOptions, replay_feedback
from lineartag.training.pipeline import fit_model
from lineartag.training.registry import create_trainer
from timed_sites import HOUR, RELEVANCE, TAG_COUNT, simulate_news


@pytest.fixture(scope="module")
def log():
    return simulate_news()


def compute_recent_ndcg(log, query_rows, half_life_seconds):
    """Score recent popularity with plain loops. Every visit of `log` is one row."""
    users, items, _, _, times = log.feedback
    gains = []
    for row in query_rows:
        counts = Counter()
        for item, time in zip(items[:row].tolist(), times[:row].tolist(), strict=True):
            counts[item] += 0.5 ** ((times[row] - time) / half_life_seconds)
        seen_items = items[:row][users[:row] == users[row]]
        ranked = [item for item, _ in counts.most_common() if item not in seen_items][:10]
        gains.append(1 / math.log2(2 + ranked.index(items[row])) if items[row] in ranked else 0)
    return np.mean(gains)


def test_files_give_the_baselines_figure_and_a_better_one_for_the_model(log, tmp_path):
    rows = zip(log.feedback.users, log.feedback.items, log.feedback.times, strict=True)
    (tmp_path / "events.csv").write_text("user,item,time\n" + "".join(f"{u},{i},{t:.0f}\n" for u, i, t in rows))
    lines = [f"{item},tag{item % TAG_COUNT},{time:.0f}\n" for item, time in enumerate(log.publish_times)]
    (tmp_path / "items.csv").write_text("item,tags,publish_time\n" + "".join(lines))
    files = ["--events", tmp_path / "events.csv", "--items", tmp_path / "items.csv"]
    options = ["--queries", 110, "--refit-hours", 100, "--half-life-hours", 2, "--json"]
    result = json.loads(CliRunner().invoke(replay, list(map(str, files + options)), catch_exceptions=False).stdout)
    assert (result["queries"], result["refits"]) == (110, 1)
    assert result["recent"]["ndcg"] == pytest.approx(compute_recent_ndcg(log, range(1_540, 2_200, 6), 2 * HOUR))
    assert result["pooled"]["ndcg"] > result["recent"]["ndcg"]


def test_a_refit_sees_no_later_event_and_no_tag_of_a_later_item(log, monkeypatch):
    fits = []

    def record_fit(trainer, data, options, past):
        fits.append((len(past.feedback.times), data.interactions.times.max(), data.relevance.nonzero()[0].max()))
        return fit_model(trainer, data, options)

    monkeypatch.setattr(replay_module, "fit_model", record_fit)
    replay_feedback(create_trainer("pooled"), log, RELEVANCE, ReplayOptions(query_count=66, refit_hours=30))
    assert [row_count for row_count, _, _ in fits] == [1_540, 1_900]
    for row_count, latest_time, latest_item in fits:
        assert latest_time < log.feedback.times[row_count]
        assert log.publish_times[latest_item] <= log.feedback.times[row_count] < log.publish_times[latest_item + 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,rating\nann,a,5\n", "1 rows of events.csv have none"),
        ("user,item,time\n" + "".join(f"u{user},a,2020-01-01\n" for user in range(20)), "different times"),
    ],
)
def test_feedback_without_different_times_is_refused(tmp_path, text, message):
    (tmp_path / "events.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        CliRunner().invoke(replay, ["--events", str(tmp_path / "events.csv")], catch_exceptions=False)
