"""The Celery app that learns profiles and refits models, and the dispatcher that feeds it."""
