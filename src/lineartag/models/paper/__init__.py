"""The models of the LinearTag paper. Serving them does not import JAX; `training` does."""

from lineartag.models.paper.model import BASELINE_MODEL_NAMES, SERVED_MODEL_NAMES, PaperConfig, PaperModel

__all__ = ["BASELINE_MODEL_NAMES", "SERVED_MODEL_NAMES", "PaperConfig", "PaperModel"]
