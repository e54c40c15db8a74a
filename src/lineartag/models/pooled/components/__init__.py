"""The score components of the default model. Each implements `lineartag.models.pooled.component.ScoreComponent`."""
