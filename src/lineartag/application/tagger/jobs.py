"""The tagger's jobs: training a version, and searching for topics."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from lineartag.application.leases import JobLease, run_attempt
from lineartag.errors import LinearTagError
from lineartag.runtime.logs import log
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.jobs.job_queue import JobKind, claim_tagger_job
from lineartag.storage.models.versions import ModelPurpose, save_version
from lineartag.storage.pages.dictionary import read_kept_tags
from lineartag.storage.pages.tagger_corpus import read_documents, read_labels, sample_page_keys
from lineartag.storage.pages.tagger_loader import TaggerLoader
from lineartag.storage.pages.tagger_state import TrainingRecord, finish_training, read_tagger_state
from lineartag.storage.pages.topics import NewTopic, finish_topic_search, read_named_topics, save_topics
from lineartag.storage.store import Store
from lineartag.tagging.corpus import Corpus
from lineartag.tagging.page_tagger import MIN_TOPIC_SHARE, TrainedModel, TrainedTag
from lineartag.tagging.topics import fit_topic_model
from lineartag.tagging.training import train_tagger

MAX_TRAINED_TAGS = 2_000  # Those on the most pages. The dictionary's other tags are assigned by their phrases.
MAX_TOPIC_PAGES = 5_000
MAX_TOPIC_CHARACTERS = 20_000_000
EXAMPLES_PER_TOPIC = 3

SizeCallback = Callable[[int], None]  # Receives the number of pages, before the expensive work starts.


def run_tagger_job(store: Store, kind: JobKind, on_size: SizeCallback) -> None:
    """Run a job of `kind` under a lease, unless another tagger holds the lease or has done the work already.

    Raises:
        LinearTagError: The job failed.
    """

    def execute(lease: JobLease) -> dict[str, Any]:
        with lease.hold():
            state = store.database.run_query(read_tagger_state)
            if kind is JobKind.FIND_TOPICS and state.requested_topic_count:
                find_topics(store, state.requested_topic_count, on_size)
            elif kind is JobKind.TRAIN_TAGGER and state.is_training_due:
                train_next_version(store, on_size)
        return {}

    job = store.database.run_query(claim_tagger_job, kind)
    error = job and run_attempt(store, job, execute)
    if error:
        raise LinearTagError(error)


def train_next_version(store: Store, on_size: SizeCallback) -> None:
    start_time = time.monotonic()
    with store.database.snapshot() as snapshot:
        state = read_tagger_state(snapshot)
        page_count = fetch_value(snapshot, "select count(*) from pages")
        on_size(page_count)
        tags = read_kept_tags(snapshot)
        keys = sorted(sorted(tags, key=lambda key: -tags[key].page_count)[:MAX_TRAINED_TAGS])
        labels = read_labels(snapshot, keys)
        documents = read_documents(snapshot, list(labels))
    tagged_count = sum(bool(page.positives) for page in labels.values())
    log.info("Training on %s tagged and %s untagged pages", f"{tagged_count:,}", f"{len(labels) - tagged_count:,}")
    tagger = train_tagger(Corpus.from_documents(documents, list(labels.values()), [tags[key].phrases for key in keys]))
    example_counts = Counter(keys[index] for page in labels.values() for index in page.positives)
    model = TrainedModel(tagger, [TrainedTag(key, tags[key].phrases, example_counts[key]) for key in keys])
    record = TrainingRecord(
        tagged_page_count=tagged_count,
        untagged_page_count=len(labels) - tagged_count,
        tag_count=len(keys),
        seconds=round(time.monotonic() - start_time, 2),
        page_count=page_count,
        label_change_count=state.label_change_count,
        page_change_count=state.page_change_count,
        request_count=state.request_count,
    )
    with store.write() as transaction:
        version = save_version(transaction.connection, ModelPurpose.TAGGER, model.to_arrays(), record)
        finish_training(transaction.connection)
    log.info("Trained version %d for %s tags in %.1f s", version, f"{len(keys):,}", record.seconds)


def find_topics(store: Store, count: int, on_size: SizeCallback) -> None:
    """Replace the unnamed topics with `count` new ones."""
    unreadable_keys = TaggerLoader(store.database).load_current().unreadable_topic_keys
    with store.database.snapshot() as snapshot:
        keys = sample_page_keys(snapshot, MAX_TOPIC_PAGES)
        on_size(len(keys))
        documents = read_documents(snapshot, keys, MAX_TOPIC_CHARACTERS)
        old_topics = [topic for topic in read_named_topics(snapshot) if topic.key in unreadable_keys]
    model = fit_topic_model(documents, count)
    if model is None:
        with store.write() as transaction:
            finish_topic_search(transaction.connection, count, "The pages share too few words to have topics")
        return
    topics = []
    for index, shares in enumerate(model.infer_shares(documents).T):
        has_topic = shares >= MIN_TOPIC_SHARE
        examples = [keys[page] for page in np.argsort(-shares, kind="stable")[:EXAMPLES_PER_TOPIC] if has_topic[page]]
        topics.append(NewTopic(index, model.top_words[index], float(has_topic.mean()), examples))
    # A named topic whose model is unreadable moves to the new topic that has the most of its words.
    new_words = [set(words) for words in model.top_words]
    mapping = {old.key: int(np.argmax([len(new.intersection(old.words)) for new in new_words])) for old in old_topics}
    with store.write() as transaction:
        save_topics(transaction, model.to_arrays(), topics, mapping)
        finish_topic_search(transaction.connection, count)
    log.info("Found %d topics in %s pages", len(topics), f"{len(keys):,}")
