"""Client methods for items, pages and tags."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask

from lineartag.client.connection import Connection, iterate_rows, to_list, wrap_strings
from lineartag.v1 import catalogue_pb2 as catalogue
from lineartag.v1 import recommender_pb2 as api
from lineartag.v1.catalogue_pb2 import TagChange
from lineartag.v1.resources_pb2 import Filter, Item, Page, Tag
from lineartag.v1.wire import DEFAULT_LIST_LENGTH, MAX_LIST_LENGTH


class CatalogueMixin(Connection):
    """Items, pages and tags."""

    def write_items(self, items: Iterable[Item], fields: Sequence[str] = ()) -> None:
        """Create or update items, in one transaction.

        Args:
            items: Up to 10,000 items.
            fields: The fields to write, even where they are empty. `attributes.NAME` writes that attribute, or
                deletes it if the item in `items` lacks it, and `attributes` replaces them all. By default, each
                item's non-empty fields are written, attributes are merged by name, and None deletes an attribute.
        """
        self._stub.WriteItems(api.WriteItemsRequest(items=items, update_mask=FieldMask(paths=to_list(fields))))

    def get_item(self, item: str) -> Item:
        """Return an item with its tags and, if it is a page, its tagging status.

        Args:
            item: The item's id.
        """
        return self._stub.GetItem(api.GetItemRequest(id=item)).item

    def get_items(self, items: Iterable[str]) -> list[Item]:
        """Return items in the requested order.

        Args:
            items: Up to 1,000 item ids. An unknown id raises `NotFoundError`.
        """
        return list(self._stub.BatchGetItems(catalogue.BatchGetItemsRequest(ids=to_list(items))).items)

    def list_items(self, **conditions: Any) -> Iterator[Item]:
        """Iterate over the items, in creation order.

        Args:
            **conditions: The fields of `Filter`, such as `all_tags=["western"]`. Hidden and expired items are
                omitted unless `include_hidden` and `include_expired` are set.
        """
        item_filter = Filter(**wrap_strings(Filter(), conditions))
        request = catalogue.ListItemsRequest(filter=item_filter, page_size=MAX_LIST_LENGTH)
        return iterate_rows(self._stub.ListItems, request, "items")

    def delete_items(self, items: Iterable[str]) -> int:
        """Delete items and all feedback on them, and return the number deleted.

        Args:
            items: The item ids. Unknown ids are ignored.
        """
        return self._stub.DeleteItems(catalogue.DeleteItemsRequest(ids=to_list(items))).deleted_count

    def write_pages(self, pages: Iterable[Page]) -> list[str]:
        """Create or update items that have text, and return each page's item id.

        Args:
            pages: Up to 10,000 pages. The tagger predicts tags for those that have none, and trains on the others.
        """
        return list(self._stub.WritePages(api.WritePagesRequest(pages=pages)).ids)

    def write_tags(self, changes: Iterable[TagChange]) -> list[Tag]:
        """Create or rename tags, or change their synonyms, and return the resulting tags in order.

        Args:
            changes: One change for each tag. A name that belongs to another tag raises `AlreadyExistsError`.
        """
        return list(self._stub.WriteTags(catalogue.WriteTagsRequest(tags=changes)).tags)

    def rename_tag(self, name: str, new_name: str) -> Tag:
        """Rename a tag, and return it. Its old name becomes a synonym.

        Args:
            name: The tag's current name or a synonym.
            new_name: A name that no other tag has.
        """
        return self.write_tags([TagChange(name=name, new_name=new_name)])[0]

    def merge_tags(self, sources: Iterable[str], target: str) -> Tag:
        """Merge tags into one, and return it. This cannot be undone.

        Args:
            sources: The names of the tags to merge, which become synonyms of `target`.
            target: The name of the tag that receives their items and users' edits.
        """
        request = catalogue.MergeTagsRequest(merges=[catalogue.TagMerge(sources=to_list(sources), target=target)])
        return self._stub.MergeTags(request).tags[0]

    def delete_tags(self, names: Iterable[str]) -> int:
        """Delete tags from every item, and return the number of tags deleted.

        Args:
            names: The tag names. Unknown names are ignored.
        """
        return self._stub.DeleteTags(catalogue.DeleteTagsRequest(names=to_list(names))).deleted_count

    def get_tags(self, names: Iterable[str]) -> list[Tag]:
        """Return tags in the requested order.

        Args:
            names: Tag names or synonyms. An unknown name raises `NotFoundError`.
        """
        return list(self._stub.BatchGetTags(catalogue.BatchGetTagsRequest(names=to_list(names))).tags)

    def list_tags(self) -> Iterator[Tag]:
        """Iterate over all tags, ordered by name."""
        return iterate_rows(self._stub.ListTags, catalogue.ListTagsRequest(page_size=MAX_LIST_LENGTH), "tags")

    def complete_tag(self, prefix: str, count: int = DEFAULT_LIST_LENGTH) -> list[Tag]:
        """Return autocomplete suggestions for a tag name, best match first.

        Args:
            prefix: The typed text. Each of its words must be a prefix of a word in the tag's name or in a synonym.
            count: The maximum number of tags, up to 1,000.
        """
        return list(self._stub.CompleteTag(catalogue.CompleteTagRequest(prefix=prefix, page_size=count)).tags)
