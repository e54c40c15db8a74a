"""Tags the pages of the stream and, between its batches, those of the backfill."""

from collections.abc import Sequence

from lineartag.application.service import run_forever
from lineartag.application.stream_consumer import BATCH_STALL_SECONDS, consume_batch, process_keys
from lineartag.errors import UnavailableError
from lineartag.records.pages import PageState, PageTag
from lineartag.runtime.logs import log
from lineartag.runtime.watchdog import watch_progress
from lineartag.storage.backends.postgres import iter_chunks
from lineartag.storage.messaging.transaction import Topic
from lineartag.storage.pages import contents
from lineartag.storage.pages.contents import StoredPage, TaggingResult
from lineartag.storage.pages.retagging import advance_backfill
from lineartag.storage.pages.tagger_loader import CurrentTagger, TaggerLoader
from lineartag.storage.pages.tagger_state import read_tagger_state
from lineartag.storage.pages.term_index import index_pages
from lineartag.storage.store import Store
from lineartag.tagging import Document

STALL_SECONDS = 30
READ_TIMEOUT_SECONDS = 0.25
ENTRIES_PER_READ = 8
PAGES_PER_BATCH = 500
PENDING_REASON = "The tagger reads it again when it has trained"


class PageConsumer:
    def __init__(self, store: Store, loader: TaggerLoader) -> None:
        self._store = store
        self._loader = loader

    @watch_progress(STALL_SECONDS)
    def run(self) -> None:
        run_forever(lambda: self.process_next_batches(READ_TIMEOUT_SECONDS))

    def process_next_batches(self, timeout_seconds: float) -> None:
        """Process one batch of the backfill, and one read of the stream, which blocks only if there is no backfill."""
        stream = self._store.page_stream
        is_backfilling = self._process_backfill_batch()
        for batch in stream.read_batches(ENTRIES_PER_READ, PAGES_PER_BATCH, 0 if is_backfilling else timeout_seconds):
            consume_batch(self._store, stream, batch, self._tag_in_chunks)

    def _tag_in_chunks(self, keys: Sequence[int]) -> None:
        for chunk in iter_chunks(keys, PAGES_PER_BATCH):
            self._tag_pages(chunk)

    def _process_backfill_batch(self) -> bool:
        state, _, model_is_unreadable, unreadable_topic_keys = self._loader.load_current()
        # Without their model, stored pages would lose correct tags.
        lacks_model = model_is_unreadable or (unreadable_topic_keys and not state.topics_failure)
        if state.backfill_cursor is None or lacks_model or state.is_awaiting_first_version:
            return False
        with self._store.database.transaction() as transaction:
            keys = advance_backfill(transaction, PAGES_PER_BATCH)
        if keys:
            with watch_progress(BATCH_STALL_SECONDS):
                process_keys(self._store, Topic.PAGES, keys, self._tag_pages)
        return True

    def _tag_pages(self, keys: Sequence[int]) -> None:
        while True:
            current = self._loader.load_current()
            with self._store.database.connection() as connection:
                pages = contents.read_pending_pages(connection, keys, current.state.version)
                if not pages:
                    return
                if current.state.is_awaiting_first_version:  # Its backfill will tag them, and can skip the indexing.
                    index_pages(connection, pages)
                    return
            results = self._compute_results(current, pages)
            with self._store.write() as transaction:
                transaction.lock_catalogue()
                generation = read_tagger_state(transaction.connection).dictionary_generation
                if generation == current.state.dictionary_generation:
                    contents.write_tagging_results(transaction, results, current.state.version)
                    break
        log.info("Tagged %s of %s pages", f"{sum(bool(result.confidences) for result in results):,}", f"{len(pages):,}")

    def _compute_results(self, current: CurrentTagger, pages: Sequence[StoredPage]) -> list[TaggingResult]:
        try:
            self._store.database.run_query(index_pages, pages)
            tags = current.tagger.suggest_tags([Document(page.title, page.text, page.language) for page in pages])
        except UnavailableError:
            raise
        except Exception as error:
            if len(pages) > 1:  # One bad page must not fail the others.
                return [result for page in pages for result in self._compute_results(current, [page])]
            log.exception("Tagging failed")
            return [TaggingResult(pages[0], {}, PageState.FAILED, f"The tagger failed with {type(error).__name__}")]
        return [_build_result(current, page, page_tags) for page, page_tags in zip(pages, tags, strict=True)]


def _build_result(current: CurrentTagger, page: StoredPage, tags: Sequence[PageTag]) -> TaggingResult:
    confidences = {tag.key: tag.confidence for tag in tags if tag.is_assigned}
    # Pages often arrive together with the tagged pages that are the training data for their tags.
    is_premature = current.state.is_training_urgent and not (confidences and current.state.record.tagged_page_count)
    if is_premature or current.model_is_unreadable:
        return TaggingResult(page, confidences, PageState.PENDING, PENDING_REASON, tags)
    if confidences:
        return TaggingResult(page, confidences, PageState.TAGGED, predictions=tags)
    reason = contents.NO_TAG_REASON if current.tagger.phrases else "The tagger needs tagged pages or a dictionary"
    return TaggingResult(page, {}, PageState.UNTAGGED, reason, tags)
