import numpy as np
import pytest

from lineartag.errors import InvalidInputError
from lineartag.models.config import find_overrides, flatten_config, format_config
from lineartag.training.registry import EVALUATED_MODEL_NAMES, create_trainer


def test_overrides_are_parsed_from_text_or_numbers_and_an_empty_one_is_the_default():
    overrides = {"ease.ridge": "50", "implicit_als.rank": np.int64(8), "blend.max_items": "", "ease.max_items": None}
    config = create_trainer("pooled", overrides).config
    assert config.ease.ridge == 50
    assert find_overrides(config) == {"ease.ridge": "50.0", "implicit_als.rank": "8"}


@pytest.mark.parametrize("model", EVALUATED_MODEL_NAMES)
def test_the_text_form_of_a_config_round_trips(model):
    config = create_trainer(model).config
    assert create_trainer(model, format_config(flatten_config(config))).config == config


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        (
            "pooled",
            {"ease.neighbour_count": 5},
            "Unknown config key 'ease.neighbour_count'. Choose from ease.neighbor_",
        ),
        ("pooled", {"ease": 5}, "Unknown config key 'ease'"),
        ("adjusted", {"xyz": 5}, "Unknown config key 'xyz'. Choose from learning_rate, "),
        ("pooled", {"implicit_als.rank": 0}, "Invalid config value '0' for implicit_als.rank: Expected `int` >= 1$"),
        ("pooled", {"implicit_als.rank": 2.5}, "'2.5' for implicit_als.rank: Expected `int`$"),
        ("adjusted", {"learning_rate": "inf"}, "'inf' for learning_rate"),
        ("pooled", {"ease.block_size": 100}, r"ease.block_size must be >= ease.group_size \(256\), got 100"),
        ("pooled", {"components": "explicit_mf,svd"}, "Unknown component 'svd'"),
        ("pooled", {"components": "explicit_mf,explicit_mf"}, "more than once"),
        ("pooled", {"components": "explicit_mf,ease"}, "must include implicit_als, which ease requires"),
        ("pooled", {"components": "popularity"}, "must include explicit_mf"),
    ],
)
def test_an_invalid_override_is_rejected_by_name(model, overrides, message):
    with pytest.raises(InvalidInputError, match=message):
        create_trainer(model, overrides)
