"""The model trainers by name."""

from collections.abc import Mapping
from typing import Any, cast

from lineartag.errors import InvalidInputError, quote
from lineartag.models.base import Model
from lineartag.models.config import build_config
from lineartag.models.paper import BASELINE_MODEL_NAMES, SERVED_MODEL_NAMES
from lineartag.models.pooled.model import POOLED_MODEL
from lineartag.models.subtasks import Arrays
from lineartag.training.paper_trainer import PaperTrainer
from lineartag.training.pooled_trainer import PooledTrainer
from lineartag.training.trainer import ModelTrainer

# To add a model, add its trainer's class.
TRAINER_TYPES: dict[str, type[ModelTrainer[Any, Any]]] = {
    POOLED_MODEL: PooledTrainer,
    **dict.fromkeys(SERVED_MODEL_NAMES + BASELINE_MODEL_NAMES, PaperTrainer),
}
DEFAULT_MODEL = POOLED_MODEL
EVALUATED_MODEL_NAMES = tuple(TRAINER_TYPES)
# The baselines cannot explain a score by tags, so they are evaluated but never served.
MODEL_NAMES = tuple(name for name in TRAINER_TYPES if name not in BASELINE_MODEL_NAMES)


def check_model_name(name: object) -> None:
    """Raise InvalidInputError unless `name` is a model that can be served."""
    if name not in MODEL_NAMES:
        raise InvalidInputError(f"Unknown model {quote(name)}. Choose from {', '.join(MODEL_NAMES)}.")


def create_trainer(name: str, overrides: Mapping[str, object] | None = None) -> ModelTrainer[Any, Any]:
    """Return the trainer of the registered model `name`, with `overrides` applied as `build_config` does."""
    trainer_type = TRAINER_TYPES[name]
    return trainer_type(name, build_config(trainer_type.get_config_type(), overrides or {}))


def has_current_format(arrays: Arrays) -> bool:
    """Return True if `deserialize_model` can read `arrays`, of which only `name` and `format` are needed."""
    trainer_type = TRAINER_TYPES.get(arrays["name"].item())
    return trainer_type is not None and arrays["format"].item() in trainer_type.readable_formats


def deserialize_model(arrays: Arrays) -> Model:
    """Return the model whose `to_arrays` gave `arrays`. Raises InvalidInputError unless `has_current_format`."""
    if not has_current_format(arrays):
        raise InvalidInputError(f"This release cannot read model {arrays['name']} in format {arrays['format'].item()}")
    return cast(Model, TRAINER_TYPES[arrays["name"].item()].deserialize(arrays))
