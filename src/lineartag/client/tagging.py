"""Client methods for the tagger."""

from collections.abc import Iterable, Iterator, Mapping

from lineartag.client.connection import Connection, iterate_rows, to_list
from lineartag.v1 import tagging_pb2 as api


class TaggingMixin(Connection):
    """The tagger: predictions, reviews, the dictionary and topics."""

    def suggest_tags(self, text: str, title: str = "", language: str = "") -> list[api.PageTag]:
        """Return the tags that a draft would be assigned, then those just below the threshold. Nothing is stored.

        Args:
            text: The draft's plain text. At least one of `text` and `title` is required.
            title: The draft's title.
            language: An optional BCP 47 code, such as `en`.
        """
        return list(self._tagging.SuggestTags(api.SuggestTagsRequest(title=title, text=text, language=language)).tags)

    def get_page_tags(self, item: str) -> api.GetPageTagsResponse:
        """Return a page's tags, each with its origin, confidence and supporting words.

        Args:
            item: The page's item id. An item that is not a page raises `NotFoundError`.
        """
        return self._tagging.GetPageTags(api.GetPageTagsRequest(item_id=item))

    def list_uncertain_tags(self, tag: str = "") -> Iterator[api.TagForReview]:
        """Iterate over the unreviewed predictions, least certain first.

        Args:
            tag: If set, return only the predictions of this tag.
        """
        return iterate_rows(self._tagging.ListUncertainTags, api.ListUncertainTagsRequest(tag=tag), "tags")

    def list_reviewed_tags(self) -> Iterator[api.TagForReview]:
        """Iterate over the review decisions, newest first."""
        return iterate_rows(self._tagging.ListReviewedTags, api.ListReviewedTagsRequest(), "tags")

    def review_tags(self, reviews: Iterable[api.TagReview]) -> None:
        """Store review decisions. They apply immediately, and are training labels for the next tagger version.

        Args:
            reviews: The decisions. Of two on the same page and tag, the later one applies.
        """
        self._tagging.ReviewTags(api.ReviewTagsRequest(reviews=reviews))

    def confirm_tags(self, item: str, *tags: str) -> None:
        """Record that tags apply to a page.

        Args:
            item: The page's item id.
            *tags: Tag names or synonyms. The page need not have them yet.
        """
        self.review_tags(api.TagReview(item_id=item, tag=tag, verdict=api.VERDICT_CONFIRMED) for tag in tags)

    def reject_tags(self, item: str, *tags: str) -> None:
        """Record that tags do not apply to a page.

        Args:
            item: The page's item id.
            *tags: Tag names or synonyms.
        """
        self.review_tags(api.TagReview(item_id=item, tag=tag, verdict=api.VERDICT_REJECTED) for tag in tags)

    def withdraw_verdicts(self, item: str, *tags: str) -> None:
        """Delete the review decisions on a page's tags.

        Args:
            item: The page's item id.
            *tags: Tag names or synonyms.
        """
        self.review_tags(api.TagReview(item_id=item, tag=tag, verdict=api.VERDICT_WITHDRAWN) for tag in tags)

    def list_dictionary(
        self, query: str = "", status: api.DictionaryStatus.ValueType = api.DICTIONARY_STATUS_UNSPECIFIED
    ) -> Iterator[api.DictionaryEntry]:
        """Iterate over the tags that the tagger may assign and those that it has pruned, ordered by name.

        Args:
            query: If set, return only the entries whose name contains this text, ignoring case.
            status: If set, return only the entries with this status.
        """
        request = api.ListDictionaryRequest(query=query, status=status)
        return iterate_rows(self._tagging.ListDictionary, request, "entries")

    def edit_dictionary(self, edits: Iterable[api.DictionaryEdit]) -> None:
        """Add, exclude or reset dictionary entries. The stored pages are retagged in the background.

        Args:
            edits: The edits. Of two on the same tag, the later one applies.
        """
        self._tagging.EditDictionary(api.EditDictionaryRequest(edits=edits))

    def add_to_dictionary(self, *tags: str) -> None:
        """Keep tags in the dictionary, however rare or common they are.

        Args:
            *tags: Tag names or synonyms. An unknown tag is created.
        """
        self.edit_dictionary(api.DictionaryEdit(tag=tag, action=api.DICTIONARY_ACTION_ADD) for tag in tags)

    def exclude_from_dictionary(self, *tags: str) -> None:
        """Stop the tagger from assigning tags, and remove its earlier predictions of them.

        Args:
            *tags: Tag names or synonyms. An unknown tag is created.
        """
        self.edit_dictionary(api.DictionaryEdit(tag=tag, action=api.DICTIONARY_ACTION_EXCLUDE) for tag in tags)

    def reset_in_dictionary(self, *tags: str) -> None:
        """Delete the dictionary edits of tags, so that their frequency determines their status again.

        Args:
            *tags: Tag names or synonyms. An unknown tag raises `NotFoundError`.
        """
        self.edit_dictionary(api.DictionaryEdit(tag=tag, action=api.DICTIONARY_ACTION_RESET) for tag in tags)

    def find_topics(self, count: int = 0) -> None:
        """Start a topic search, whose results replace the unnamed topics. Poll `list_topics` for its completion.

        Args:
            count: The number of topics, from 2 to 200. 0 selects 20.
        """
        self._tagging.FindTopics(api.FindTopicsRequest(count=count))

    def list_topics(self) -> api.ListTopicsResponse:
        """Return the topics, named ones first, and whether a search is running."""
        return self._tagging.ListTopics(api.ListTopicsRequest())

    def name_topics(self, names: Mapping[str, str]) -> None:
        """Assign tags to topics. Stored and future pages that have a topic get its tag.

        Args:
            names: Maps each topic id to a tag name. An empty name removes the topic's tag.
        """
        topic_names = [api.TopicName(topic_id=topic_id, name=name) for topic_id, name in names.items()]
        self._tagging.NameTopics(api.NameTopicsRequest(names=topic_names))

    def get_tagger(self) -> api.GetTaggerResponse:
        """Return the tagger's stored versions, whether it is training, and the number of pending pages."""
        return self._tagging.GetTagger(api.GetTaggerRequest())

    def train_tagger(self) -> None:
        """Start training a new tagger version. Poll `get_tagger` for its completion."""
        self._tagging.TrainTagger(api.TrainTaggerRequest())

    def retag_pages(self, items: Iterable[str] | None = None) -> int:
        """Queue pages to be tagged again, and return the number queued. Fully labelled pages are skipped.

        Args:
            items: The pages' item ids, or None for all pages.
        """
        request = api.RetagPagesRequest(item_ids=None if items is None else to_list(items), all=items is None)
        return self._tagging.RetagPages(request).page_count
