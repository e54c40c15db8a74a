"""Writing, reading and deleting items, and writing pages."""

import time

import numpy as np

from lineartag.errors import map_not_found_to_fields, prefix_error_field
from lineartag.ranking.filters import build_exclusion_mask
from lineartag.records import check_id
from lineartag.records.pages import Page
from lineartag.runtime.credentials import Scope
from lineartag.storage.catalogue import items
from lineartag.storage.catalogue.queries import ItemDetails, read_item_details
from lineartag.storage.pages import contents
from lineartag.storage.users import item_deletion
from lineartag.v1 import catalogue_pb2 as api
from lineartag.v1 import recommender_pb2, resources_pb2
from lineartag.v1.wire import MAX_LIST_LENGTH
from lineartag_recommender import listing, parsing, replies
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.paging import Paginator
from lineartag_recommender.rpc import Pool, ServiceContext, rpc


@rpc(Scope.WRITE, pool=Pool.CATALOGUE_WRITE)
def write_items(service: ServiceContext, request: recommender_pb2.WriteItemsRequest) -> None:
    mask_paths = parsing.parse_update_mask(request.update_mask)
    rows = parsing.parse_rows("items", request.items, lambda row: parsing.parse_item(row, mask_paths))
    with prefix_error_field("items"), service.store.write() as transaction:
        items.write_items(transaction, rows)


@rpc(Scope.WRITE, pool=Pool.CATALOGUE_WRITE)
def write_pages(
    service: ServiceContext, request: recommender_pb2.WritePagesRequest
) -> recommender_pb2.WritePagesResponse:
    pages = parsing.parse_rows("pages", request.pages, _parse_page)
    with service.store.write() as transaction:
        return recommender_pb2.WritePagesResponse(ids=contents.write_pages(transaction, pages))


@rpc(Scope.READ, TokenAccess.ANY)
def get_item(service: ServiceContext, request: recommender_pb2.GetItemRequest) -> recommender_pb2.GetItemResponse:
    with prefix_error_field("id"), service.store.database.snapshot() as snapshot:
        (details,) = read_item_details(snapshot, [check_id("item", request.id)])
    return recommender_pb2.GetItemResponse(item=_build_detailed_item(details))


@rpc(Scope.READ, TokenAccess.ANY)
def batch_get_items(service: ServiceContext, request: api.BatchGetItemsRequest) -> api.BatchGetItemsResponse:
    ids = parsing.parse_item_ids("ids", request.ids, MAX_LIST_LENGTH)
    with map_not_found_to_fields("ids[{}]", ids), service.store.database.snapshot() as snapshot:
        return api.BatchGetItemsResponse(items=map(_build_detailed_item, read_item_details(snapshot, ids)))


@rpc(Scope.READ, pool=Pool.IN_MEMORY)
def list_items(service: ServiceContext, request: api.ListItemsRequest) -> api.ListItemsResponse:
    paginator = Paginator(request, int)
    context = service.snapshot_loader.read_context()
    catalogue = context.snapshot.catalogue
    item_filter = listing.parse_filter(request.filter, context)
    keys = np.flatnonzero(~build_exclusion_mask(catalogue, item_filter, None, time.time()))
    remaining_keys = keys if paginator.cursor is None else keys[keys > paginator.cursor]
    page, token = paginator.split_rows(remaining_keys[: paginator.limit].tolist(), int)
    page_items = replies.build_items(catalogue, page)
    return api.ListItemsResponse(items=page_items, next_page_token=token, total_size=len(keys))


@rpc(Scope.WRITE, pool=Pool.CATALOGUE_WRITE)
def delete_items(service: ServiceContext, request: api.DeleteItemsRequest) -> api.DeleteItemsResponse:
    ids = parsing.parse_item_ids("ids", request.ids)
    with service.store.write() as transaction:
        return api.DeleteItemsResponse(deleted_count=item_deletion.delete_items(transaction, ids))


def _parse_page(page: resources_pb2.Page) -> Page:
    fields = {"title": page.title, "language": page.language}
    return Page.from_fields(page.text, page.id, page.url, page.tags, page.publisher, **fields)


def _build_detailed_item(details: ItemDetails) -> resources_pb2.Item:
    message = replies.build_item(details.item, details.tag_names)
    if details.page_state:
        message.page.state = resources_pb2.PageState.Value(f"PAGE_STATE_{details.page_state.name}")
        message.page.reason = details.page_reason or ""
    return message
