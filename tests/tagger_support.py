"""Pages on three subjects, and a harness that runs the tagger step by step in the test's process."""

import random

from lineartag.application.tagger.dictionary_update import update_dictionary
from lineartag.application.tagger.jobs import train_next_version
from lineartag.records.pages import Page, ReviewDecision
from lineartag.storage.catalogue.tags import require_tag_keys
from lineartag.storage.pages.contents import count_pending_pages, write_pages
from lineartag.storage.pages.dictionary import edit_dictionary, read_entries
from lineartag.storage.pages.page_tags import read_page_tags
from lineartag.storage.pages.reviews import Review, write_reviews
from lineartag.storage.pages.tagger_loader import TaggerLoader
from lineartag.storage.pages.tagger_state import read_tagger_state, request_training
from lineartag_tagger.consumer import PageConsumer

WORDS = {
    "baking": "dough yeast flour oven knead loaf crust sourdough",
    "sailing": "mast keel harbour tide anchor rudder regatta jib",
    "chess": "rook bishop gambit pawn endgame checkmate opening castling",
}
FILLER = ["how", "should", "people", "often", "good", "question", "today", "about"]


def generate_text(topic, seed):
    rng = random.Random(seed)
    return " ".join(rng.choices(WORDS[topic].split(), k=6) + rng.choices(FILLER, k=6))


def generate_pages(tagged_count=8, count_per_subject=20):
    return [
        Page.from_fields(generate_text(topic, index), f"{topic}-{index}", tags=[topic] * (index < tagged_count))
        for topic in WORDS
        for index in range(count_per_subject)
    ]


class TaggerHarness:
    def __init__(self, store):
        self.store = store
        self.loader = TaggerLoader(store.database)

    def run_write(self, write, *arguments, **options):
        with self.store.write() as transaction:
            return write(transaction, *arguments, **options)

    def run_read(self, read, *arguments):
        with self.store.database.snapshot() as snapshot:
            return read(snapshot, *arguments)

    def fetch_value(self, query):
        return self.run_read(lambda snapshot: snapshot.execute(query).fetchone()[0])

    def write_pages(self, *pages):
        self.run_write(write_pages, pages)

    def review_tag(self, item, tag, decision):
        self.run_write(write_reviews, [Review(item, tag, ReviewDecision(decision))])

    def edit_dictionary(self, action, *names):
        self.run_write(edit_dictionary, [(name, action) for name in names])

    def get_tag_key(self, name):
        return self.run_read(require_tag_keys, [name])[name]

    def run_until_idle(self):
        consumer = PageConsumer(self.store, self.loader)
        for _ in range(50):
            current = self.loader.load_current()
            if current.state.is_dictionary_stale:
                update_dictionary(self.store, current.tagger.supervised_tags)
            elif current.state.is_training_urgent:
                train_next_version(self.store, lambda page_count: None)
            elif self.run_read(count_pending_pages, current.state.version):
                consumer.process_next_batches(0)
            else:
                return
        raise AssertionError("The tagger is not idle after 50 steps")

    def retrain(self):
        self.run_write(lambda transaction: request_training(transaction.connection))
        self.run_until_idle()

    @property
    def version(self):
        return self.run_read(read_tagger_state).version

    def get_tag_origins(self, item):
        """Return the origin of each of the page's assigned tags, by name."""
        return {name: tag.origin for name, tag in self.run_read(read_page_tags, item).tags if tag.is_assigned}

    def get_dictionary(self):
        return {entry.name: entry for entry in self.run_read(read_entries, "", None, "", 1_000)[0]}

    def get_statuses(self):
        return {name: entry.status for name, entry in self.get_dictionary().items()}
