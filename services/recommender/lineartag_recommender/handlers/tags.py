"""Creating, finding, renaming, merging and deleting tags."""

from bisect import bisect_right

from lineartag.application import tags
from lineartag.errors import InvalidInputError, prefix_error_field
from lineartag.ranking.catalogue.text_search import tokenize_query
from lineartag.records import check_tag
from lineartag.runtime.credentials import Scope
from lineartag.storage.catalogue.tag_changes import MAX_SYNONYMS
from lineartag.v1 import catalogue_pb2 as api
from lineartag.v1.resources_pb2 import Tag
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.listing import parse_tag_keys
from lineartag_recommender.paging import Paginator, parse_page_size
from lineartag_recommender.parsing import parse_rows
from lineartag_recommender.replies import build_tags
from lineartag_recommender.rpc import Pool, ServiceContext, rpc


@rpc(Scope.WRITE, pool=Pool.CATALOGUE_WRITE)
def write_tags(service: ServiceContext, request: api.WriteTagsRequest) -> api.WriteTagsResponse:
    changes = parse_rows("tags", request.tags, _parse_change)
    return api.WriteTagsResponse(tags=map(_build_tag, tags.write_tags(service.store, changes)))


@rpc(Scope.ADMIN, pool=Pool.CATALOGUE_WRITE)
def merge_tags(service: ServiceContext, request: api.MergeTagsRequest) -> api.MergeTagsResponse:
    merges = parse_rows("merges", request.merges, _parse_merge)
    return api.MergeTagsResponse(tags=map(_build_tag, tags.merge_tags(service.store, merges)))


@rpc(Scope.ADMIN, pool=Pool.CATALOGUE_WRITE)
def delete_tags(service: ServiceContext, request: api.DeleteTagsRequest) -> api.DeleteTagsResponse:
    names = parse_rows("names", request.names, check_tag)
    return api.DeleteTagsResponse(deleted_count=tags.delete_tags(service.store, names))


@rpc(Scope.READ, TokenAccess.ANY)
def batch_get_tags(service: ServiceContext, request: api.BatchGetTagsRequest) -> api.BatchGetTagsResponse:
    catalogue = service.read_catalogue()
    return api.BatchGetTagsResponse(tags=build_tags(catalogue, parse_tag_keys(catalogue, "names", request.names)))


@rpc(Scope.READ, TokenAccess.ANY)
def list_tags(service: ServiceContext, request: api.ListTagsRequest) -> api.ListTagsResponse:
    paginator = Paginator(request, str)
    catalogue = service.read_catalogue()
    entries = catalogue.tags.sorted_names
    start = bisect_right(entries, paginator.cursor or "", key=lambda entry: entry[0])
    page, token = paginator.split_rows(entries[start : start + paginator.limit], lambda entry: entry[0])
    page_tags = build_tags(catalogue, (key for _, key in page))
    return api.ListTagsResponse(tags=page_tags, next_page_token=token, total_size=len(entries))


@rpc(Scope.READ, TokenAccess.ANY, Pool.IN_MEMORY)
def complete_tag(service: ServiceContext, request: api.CompleteTagRequest) -> api.CompleteTagResponse:
    with prefix_error_field("prefix"):
        words = tokenize_query(request.prefix)
    size = parse_page_size(request)
    catalogue = service.read_catalogue()
    keys = catalogue.tags.complete_query(words, catalogue.item_counts, size)
    return api.CompleteTagResponse(tags=build_tags(catalogue, keys))


def _parse_change(message: api.TagChange) -> tags.TagChange:
    return tags.TagChange(
        name=check_tag(message.name, "name"),
        new_name=message.new_name and check_tag(message.new_name, "new_name"),
        add_synonyms=parse_rows("add_synonyms", message.add_synonyms, check_tag, MAX_SYNONYMS),
        remove_synonyms=parse_rows("remove_synonyms", message.remove_synonyms, check_tag, MAX_SYNONYMS),
    )


def _parse_merge(message: api.TagMerge) -> tags.TagMerge:
    target = check_tag(message.target, "target")
    if not message.sources:
        raise InvalidInputError.for_field("sources", "a merge needs at least one source")
    return tags.TagMerge(parse_rows("sources", message.sources, check_tag), target)


def _build_tag(details: tags.TagDetails) -> Tag:
    key, name, synonyms, item_count = details
    return Tag(id=str(key), name=name, synonyms=synonyms, item_count=item_count)
