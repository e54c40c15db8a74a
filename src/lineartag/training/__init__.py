"""The training pipeline, and the trainers of all models. No I/O."""
