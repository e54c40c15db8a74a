"""Pins the default model's accuracy on generated data, so that a change to it is deliberate."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from lineartag.cli import main

USER_COUNT = 800
ITEM_COUNT = 400
TAG_COUNT = 40
LATENT_RANK = 4
RATINGS_PER_USER = 40
TEST_RATINGS_PER_USER = 8


def write_dataset(directory):
    """Write train.csv, test.csv and tags.csv. Preferences depend on tags and on latent factors that no tag explains."""
    rng = np.random.default_rng(0)
    has_tag = rng.random((ITEM_COUNT, TAG_COUNT)) < 0.08
    tag_term = rng.normal(scale=0.4, size=(USER_COUNT, TAG_COUNT)) @ has_tag.T
    latent_term = rng.normal(scale=0.4, size=(USER_COUNT, LATENT_RANK)) @ rng.normal(size=(LATENT_RANK, ITEM_COUNT))
    preference = tag_term + latent_term + rng.normal(scale=0.3, size=ITEM_COUNT)
    ratings = np.clip(np.round(2.5 + 0.7 * preference + rng.normal(scale=0.5, size=preference.shape)), 1, 5)
    log_popularity = -0.5 * np.log(np.arange(10, ITEM_COUNT + 10))
    # The Gumbel top-k trick samples each user's items without replacement.
    rated_items = np.argsort(-(preference + log_popularity + rng.gumbel(size=preference.shape)), axis=1)
    rated_items = rng.permuted(rated_items[:, :RATINGS_PER_USER], axis=1)

    parts = {"test": rated_items[:, :TEST_RATINGS_PER_USER], "train": rated_items[:, TEST_RATINGS_PER_USER:]}
    for name, items in parts.items():
        rows = [f"u{user},i{item},{ratings[user, item]}" for user in range(USER_COUNT) for item in items[user]]
        (directory / f"{name}.csv").write_text("\n".join(["user,item,rating", *rows]))
    rows = [f"i{item},t{tag}" for item, tag in np.argwhere(has_tag)]
    (directory / "tags.csv").write_text("\n".join(["item,tag", *rows]))


def test_default_model_keeps_its_rmse_and_ndcg(tmp_path):
    write_dataset(tmp_path)
    options = [f"--{name}={tmp_path / name}.csv" for name in ("train", "test", "tags")]
    result = CliRunner().invoke(main, ["evaluate", "ratings", *options, "--json"], catch_exceptions=False)
    metrics = json.loads(result.stdout)["pooled"]
    # The tolerances allow for rounding on other CPUs. Popularity's figures are 0.894 and 0.075.
    assert metrics["rmse"] == pytest.approx(0.7735, abs=0.002)
    assert metrics["ndcg"] == pytest.approx(0.2187, abs=0.004)
