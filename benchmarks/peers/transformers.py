"""Trains one of RecTools' transformers for a given time, and writes each user's top ten.

It runs in an environment of its own, which has `rectools[torch]==0.19.0` and the CPU build of PyTorch:

    python transformers.py TRAIN TAGS LISTS SECONDS SETTINGS

SETTINGS is a JSON object with `model`, "sasrec" or "hstu", and that model's keyword arguments.
"""

import json
import sys
from datetime import timedelta

import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.dataset.context import get_context
from rectools.models import HSTUModel, SASRecModel

MODELS = {"sasrec": SASRecModel, "hstu": HSTUModel}


def write_lists(train_path: str, tags_path: str, lists_path: str, seconds: str, settings_json: str) -> None:
    def create_trainer() -> Trainer:
        options = dict.fromkeys(
            ("enable_progress_bar", "enable_model_summary", "enable_checkpointing", "logger"), False
        )
        return Trainer(max_epochs=-1, max_time=timedelta(seconds=float(seconds)), **options)

    seed_everything(0, verbose=False)
    events = pd.read_csv(train_path, dtype={"user": str, "item": str})
    times = pd.to_datetime(events["time"], unit="s")
    interactions = pd.DataFrame(
        {Columns.User: events["user"], Columns.Item: events["item"], Columns.Weight: 1.0, Columns.Datetime: times}
    )
    tags = pd.read_csv(tags_path, dtype=str, keep_default_na=False)
    features = pd.DataFrame({"id": tags["item"], "feature": "tag", "value": tags["tag"]})
    dataset = Dataset.construct(interactions, item_features_df=features, cat_item_features=["tag"])
    settings = json.loads(settings_json)
    model = MODELS[settings.pop("model")](get_trainer_func=create_trainer, **settings).fit(dataset)
    # HSTU asks for the time of the request, for which it gets that of the user's last event.
    last_events = interactions.groupby(Columns.User).tail(1)
    context = get_context(last_events) if model.require_recommend_context else None
    lists = model.recommend(last_events[Columns.User], dataset, 10, filter_viewed=True, context=context)
    lists[[Columns.User, Columns.Item]].to_csv(lists_path, header=["user", "item"], index=False)


if __name__ == "__main__":
    write_lists(*sys.argv[1:])
