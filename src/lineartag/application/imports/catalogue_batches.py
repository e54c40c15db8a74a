"""Batches of items, pages, tags and dictionary entries."""

from lineartag.application.imports.batch import Batch, BatchContext, RowBatch, SkipReason
from lineartag.application.imports.merging import FieldMerge, ItemMerge, find_skipped_items, find_skipped_tags
from lineartag.files.file_types.items import ReviewedPage
from lineartag.files.file_types.tags import DictionaryRow
from lineartag.records import Item, normalize_tag
from lineartag.records.pages import Page, ReviewDecision
from lineartag.storage.catalogue.baselines import Subject
from lineartag.storage.catalogue.items import create_items, find_url_owners, read_item_keys, write_items
from lineartag.storage.catalogue.tag_changes import add_synonyms
from lineartag.storage.catalogue.tags import create_tags
from lineartag.storage.pages.contents import read_page_text, resolve_page_item, write_pages
from lineartag.storage.pages.dictionary import DictionaryAction, edit_dictionary
from lineartag.storage.pages.reviews import Review, write_reviews


class ItemIdBatch(Batch, frozen=True):
    """Creates the items that a file of feedback or tags names, so that they get their keys in the file's order."""

    tables = ("items",)

    ids: list[str]

    def apply(self, context: BatchContext) -> None:
        connection = context.transaction.connection
        if len(read_item_keys(connection, self.ids)) < len(self.ids) or context.staged.policy.overwrite:
            context.transaction.lock_catalogue()
            excluded_ids = find_skipped_items(context, self.ids).union(read_item_keys(connection, self.ids))
            new_ids = [item_id for item_id in self.ids if item_id not in excluded_ids]
            create_items(context.transaction, new_ids)
            context.report.new_items += len(new_ids)
            context.report.first_new_item = context.report.first_new_item or next(iter(new_ids), None)


class TagNameBatch(Batch, frozen=True):
    """Creates the tags that a file names, so that each keeps its first spelling in the file."""

    changes_catalogue = True

    names: list[str]

    def apply(self, context: BatchContext) -> None:
        deleted_tags = find_skipped_tags(context, self.names)
        create_tags(context.transaction, (name for name in self.names if name not in deleted_tags))
        context.transaction.add_catalogue_event()


class ItemBatch(RowBatch, frozen=True, rename={"rows": "items"}):
    tables = ("items", "item_tags", "item_urls")

    rows: list[Item]
    add_tags: bool = False

    def apply(self, context: BatchContext) -> None:
        merge = ItemMerge(context, self.rows)
        items = [merge.filter_item(row, self.add_tags) for row in self.rows if row.id not in merge.deleted_items]
        write_items(context.transaction, items, add_tags=self.add_tags)
        merge.update_baselines()
        context.report.add_skipped_rows("items", len(self.rows) - len(items))


class PageBatch(RowBatch, frozen=True):
    tables = ("items", "item_tags", "item_urls", "pages")

    rows: list[ReviewedPage]

    def apply(self, context: BatchContext) -> None:
        transaction = context.transaction
        owners = find_url_owners(transaction.connection, (url for row in self.rows for url in row.page.item.urls or ()))
        items = [resolve_page_item(row.page, owners) for row in self.rows]
        merge = ItemMerge(context, items, other_tags=(tag for row in self.rows for tag in row.decisions))
        pages = []
        reviews = []
        for item, (page, decisions) in zip(items, self.rows, strict=True):
            if item.id in merge.deleted_items:
                context.report.add_skipped_rows("pages", 1)
                continue
            change = merge.filter_item(item)
            is_text_accepted = merge.accept_text(item.id, page.text)
            text = page.text if is_text_accepted else read_page_text(transaction.connection, item.id)
            if text.strip() or change.title:
                pages.append(Page(change, text, publisher=page.publisher))
            else:  # The page has only a title, whose stored value is kept.
                write_items(transaction, [change])
            for tag, decision in decisions.items():
                if merge.accept_review(item.id, tag, is_confirmed=decision is ReviewDecision.CONFIRMED):
                    reviews.append(Review(item.id, tag, decision))
        write_pages(transaction, pages)
        if reviews:
            create_tags(transaction, (review.tag for review in reviews))
            write_reviews(transaction, reviews)
        merge.update_baselines()


class DictionaryBatch(RowBatch, frozen=True):
    rows: list[DictionaryRow]

    def apply(self, context: BatchContext) -> None:
        deleted_tags = find_skipped_tags(context, (row.tag for row in self.rows))
        context.report.add_skipped_names(SkipReason.DELETED_TAGS, deleted_tags)
        rows = [row for row in self.rows if row.tag not in deleted_tags]
        context.report.add_skipped_rows("tags", len(self.rows) - len(rows))
        keys = create_tags(context.transaction, (row.tag for row in rows))
        merge = FieldMerge(context, Subject.TAG, keys)
        accepted_rows = (row for row in rows if merge.accept_field(row.tag, "action", row.action))
        edit_dictionary(context.transaction, [(row.tag, DictionaryAction(row.action)) for row in accepted_rows])
        for tag, _, synonyms in rows:
            names = [name for name in synonyms if merge.accept_field(tag, f"synonym.{normalize_tag(name)}", True)]
            add_synonyms(context.transaction, keys[tag], names)
        merge.update_baselines()
