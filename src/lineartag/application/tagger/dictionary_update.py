"""Updating the dictionary from pages, interests and operators' edits, and applying it to the stored pages."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from lineartag.errors import InvalidInputError
from lineartag.runtime.logs import log
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.catalogue.tag_changes import add_synonyms, merge_tags
from lineartag.storage.catalogue.tags import create_tags
from lineartag.storage.messaging.transaction import Transaction
from lineartag.storage.pages import dictionary
from lineartag.storage.pages.retagging import increment_dictionary_generation, queue_retagging
from lineartag.storage.pages.reviews import enforce_reviews
from lineartag.storage.pages.tagger_corpus import read_documents, sample_page_keys
from lineartag.storage.pages.tagger_state import read_tagger_state
from lineartag.storage.pages.term_index import find_candidates
from lineartag.storage.store import Store
from lineartag.tagging.dictionary.pruning import build_entries
from lineartag.tagging.dictionary.usage import DictionaryStatus, EntryCounts
from lineartag.tagging.dictionary.variants import Merge, SharedInterest, SpellingIndex

SAMPLE_PAGES = 200
SAMPLE_CHARACTERS = 2_000_000
MAX_SEARCHED_PHRASES = 500  # With more new phrases, nearly every page is a candidate.


class UpdatePlan(NamedTuple):
    change_token: list[int]
    entries: list[EntryCounts]
    merges: list[Merge]
    interests: list[SharedInterest]  # Those that will become tags or synonyms.


def update_dictionary(store: Store, supervised_tags: Collection[int]) -> None:
    """Update the dictionary. `supervised_tags` has the keys of the tags with a classifier in the served version."""
    with store.database.snapshot() as snapshot:
        plan = _build_plan(snapshot)
    with store.write() as transaction:
        transaction.lock_catalogue()
        if plan.merges or plan.interests:
            # A merge is irreversible, so plan it again under the lock, in case an operator has changed a tag.
            _merge_variants(transaction, _build_plan(transaction.connection))
            plan = _build_plan(transaction.connection)
        # While merges remain, an empty token keeps the dictionary stale.
        change_token = [] if plan.merges or plan.interests else plan.change_token
        dictionary.write_entries(transaction.connection, plan.entries, change_token)
        enforce_reviews(transaction)
        _apply_to_pages(transaction, supervised_tags)


def _build_plan(snapshot: Connection) -> UpdatePlan:
    change_token = read_tagger_state(snapshot).dictionary_token
    usage = dictionary.read_usage(snapshot)
    index = SpellingIndex(usage)
    interests = index.find_shared_interests(partial(dictionary.count_interested_users, snapshot))
    entries = build_entries(
        usage, interests, lambda: read_documents(snapshot, sample_page_keys(snapshot, SAMPLE_PAGES), SAMPLE_CHARACTERS)
    )
    new_names = {entry.name for entry in entries if entry.tag_key is None and entry.status is DictionaryStatus.KEPT}
    interests = [shared for shared in interests if shared.new_spellings and (shared.tag or shared.name in new_names)]
    return UpdatePlan(change_token, entries, list(index.find_merges()), interests)


def _merge_variants(transaction: Transaction, plan: UpdatePlan) -> None:
    new_keys = create_tags(transaction, (interest.name for interest in plan.interests if not interest.tag))
    transaction.add_catalogue_event()
    for interest in plan.interests:
        tag_key = interest.tag.key if interest.tag else new_keys[interest.name]
        for spelling in interest.new_spellings:
            try:
                with transaction.connection.transaction():
                    add_synonyms(transaction, tag_key, [spelling.name])
            except InvalidInputError:  # The tag is at its limit of synonyms. Do not retry this one.
                dictionary.exclude_from_merging(transaction.connection, spelling.normal_name)
    for sources, target in plan.merges:
        merge_tags(transaction, [source.key for source in sources], target.key)
    if new_keys or plan.merges:
        merged_count = sum(len(merge.sources) for merge in plan.merges)
        log.info("Created %s tags from interests, and merged %s spellings", f"{len(new_keys):,}", f"{merged_count:,}")


def _apply_to_pages(transaction: Transaction, supervised_tags: Collection[int]) -> None:
    """Queue for retagging the pages that may gain a tag by a new phrase, or lose one."""
    connection = transaction.connection
    tags = dictionary.read_kept_tags(connection)
    applied = dictionary.read_applied_phrases(connection)
    changed = {key: tag for key, tag in tags.items() if tag.phrases != applied.get(key)}
    if changed or applied.keys() != tags.keys():
        change_count = sum(min(tag.page_count, 1) if key in applied else tag.page_count for key, tag in changed.items())
        dictionary.write_applied_phrases(connection, tags, change_count)
        increment_dictionary_generation(transaction)
    new_phrases = {
        phrase for key, tag in changed.items() for phrase in tag.phrases if phrase not in applied.get(key, ())
    }
    # A classifier that returns to the dictionary can tag a page that has none of its phrases.
    if len(new_phrases) > MAX_SEARCHED_PHRASES or (changed.keys() - applied.keys()).intersection(supervised_tags):
        queue_retagging(transaction)
    else:
        intact_tags = [key for key, tag in tags.items() if set(applied.get(key, ())) <= set(tag.phrases)]
        page_keys = dictionary.find_pages_with_other_predictions(connection, intact_tags)
        queue_retagging(transaction, page_keys + (find_candidates(connection, new_phrases) if new_phrases else []))
