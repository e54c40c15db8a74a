"""TaggingService: pages' tags, suggestions, review, the dictionary, topics, and the tagger's training."""

import time

import msgspec

from lineartag.application import tagging
from lineartag.errors import InvalidInputError, map_not_found_to_fields, prefix_error_field
from lineartag.records import MAX_TAG_LENGTH, check_id, check_tag, check_text
from lineartag.records.pages import Page, ReviewDecision
from lineartag.runtime.credentials import Scope
from lineartag.storage.pages import dictionary, page_tags, topics
from lineartag.storage.pages.dictionary import DictionaryAction
from lineartag.storage.pages.retagging import request_retagging
from lineartag.storage.pages.reviews import Review, write_reviews
from lineartag.storage.pages.tagger_state import TrainingRecord, request_training
from lineartag.tagging import Document
from lineartag.tagging.dictionary.usage import DictionaryStatus
from lineartag.v1 import tagging_pb2 as api
from lineartag.v1.resources_pb2 import PageState, PageStatus
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.paging import Paginator
from lineartag_recommender.parsing import parse_enum, parse_item_ids, parse_rows
from lineartag_recommender.rpc import Pool, ServiceContext, rpc

_DECISIONS = {api.Verdict.Value(f"VERDICT_{decision.name}"): decision for decision in ReviewDecision}
_ACTIONS = {api.DictionaryAction.Value(f"DICTIONARY_ACTION_{action.name}"): action for action in DictionaryAction}
_STATUSES = {api.DictionaryStatus.Value(f"DICTIONARY_STATUS_{status.name}"): status for status in DictionaryStatus}


@rpc(Scope.READ)
def suggest_tags(service: ServiceContext, request: api.SuggestTagsRequest) -> api.SuggestTagsResponse:
    Page.from_fields(request.text, "draft", title=request.title, language=request.language)  # Only to validate them.
    tags, version = tagging.suggest_tags(service.store, Document(request.title, request.text, request.language))
    return api.SuggestTagsResponse(tags=map(_build_page_tag, tags), tagger_version=version)


@rpc(Scope.READ, TokenAccess.IF_MAY_ADD_PAGES)
def get_page_tags(service: ServiceContext, request: api.GetPageTagsRequest) -> api.GetPageTagsResponse:
    with prefix_error_field("item_id"), service.store.database.snapshot() as snapshot:
        page = page_tags.read_page_tags(snapshot, check_id("item", request.item_id))
    status = PageStatus(state=PageState.Value(f"PAGE_STATE_{page.state.name}"), reason=page.reason)
    tags = map(_build_page_tag, page.tags)
    return api.GetPageTagsResponse(tags=tags, status=status, publisher=page.publisher, tagger_version=page.version)


@rpc(Scope.ADMIN)
def list_uncertain_tags(
    service: ServiceContext, request: api.ListUncertainTagsRequest
) -> api.ListUncertainTagsResponse:
    paginator = Paginator(request, page_tags.ReviewCursor)
    rows = tagging.list_uncertain_tags(service.store, request.tag, paginator.cursor, paginator.limit)
    page, token = paginator.split_rows(rows, lambda row: row.cursor)
    return api.ListUncertainTagsResponse(tags=map(_build_tag_for_review, page), next_page_token=token)


@rpc(Scope.ADMIN)
def list_reviewed_tags(service: ServiceContext, request: api.ListReviewedTagsRequest) -> api.ListReviewedTagsResponse:
    paginator = Paginator(request, page_tags.ReviewCursor)
    with service.store.database.snapshot() as snapshot:
        rows = page_tags.read_reviewed_tags(snapshot, paginator.cursor, paginator.limit)
    page, token = paginator.split_rows(rows, lambda row: row.cursor)
    return api.ListReviewedTagsResponse(tags=map(_build_tag_for_review, page), next_page_token=token)


@rpc(Scope.ADMIN, pool=Pool.CATALOGUE_WRITE)
def review_tags(service: ServiceContext, request: api.ReviewTagsRequest) -> None:
    reviews = parse_rows("reviews", request.reviews, _parse_review)
    with service.store.write() as transaction:
        write_reviews(transaction, reviews)


@rpc(Scope.ADMIN)
def list_dictionary(service: ServiceContext, request: api.ListDictionaryRequest) -> api.ListDictionaryResponse:
    paginator = Paginator(request, str)
    check_text("query", request.query, MAX_TAG_LENGTH, "query")
    status = parse_enum("status", request.status, _STATUSES) if request.status else None
    with service.store.database.snapshot() as snapshot:
        rows, total = dictionary.read_entries(snapshot, request.query, status, paginator.cursor or "", paginator.limit)
    page, token = paginator.split_rows(rows, lambda entry: entry.normal_name)
    return api.ListDictionaryResponse(entries=map(_build_entry, page), next_page_token=token, total_size=total)


@rpc(Scope.ADMIN, pool=Pool.CATALOGUE_WRITE)
def edit_dictionary(service: ServiceContext, request: api.EditDictionaryRequest) -> None:
    edits = parse_rows("edits", request.edits, _parse_edit)
    with service.store.write() as transaction:
        dictionary.edit_dictionary(transaction, edits)


@rpc(Scope.ADMIN)
def find_topics(service: ServiceContext, request: api.FindTopicsRequest) -> None:
    service.store.database.run_query(topics.request_topics, request.count or topics.DEFAULT_TOPIC_COUNT)


@rpc(Scope.ADMIN)
def list_topics(service: ServiceContext, request: api.ListTopicsRequest) -> api.ListTopicsResponse:
    rows, state = tagging.list_topics(service.store)
    reply = api.ListTopicsResponse(searching=bool(state.requested_topic_count), failure=state.topics_failure)
    for key, words, name, share, titles in rows:
        reply.topics.add(id=str(key), words=words, name=name, page_share=share, example_titles=titles)
    return reply


@rpc(Scope.ADMIN, pool=Pool.CATALOGUE_WRITE)
def name_topics(service: ServiceContext, request: api.NameTopicsRequest) -> None:
    names = parse_rows("names", request.names, lambda row: (row.topic_id, row.name and check_tag(row.name)))
    with service.store.write() as transaction:
        topics.name_topics(transaction, names)


@rpc(Scope.ADMIN)
def get_tagger(service: ServiceContext, request: api.GetTaggerRequest) -> api.GetTaggerResponse:
    is_training, pending_page_count, failure, versions = tagging.read_tagger_status(service.store)
    reply = api.GetTaggerResponse(training=is_training, awaiting_page_count=pending_page_count, failure=failure)
    for version in reversed(versions):
        record = msgspec.convert(version.details, TrainingRecord)
        reply.versions.add(
            version=version.number,
            tagged_page_count=record.tagged_page_count,
            untagged_page_count=record.untagged_page_count,
            tag_count=record.tag_count,
            training_seconds=record.seconds,
        ).create_time.FromSeconds(round(time.time() - version.age_seconds))
    return reply


@rpc(Scope.ADMIN)
def train_tagger(service: ServiceContext, request: api.TrainTaggerRequest) -> None:
    service.store.database.run_query(request_training)


@rpc(Scope.ADMIN, pool=Pool.CATALOGUE_WRITE)
def retag_pages(service: ServiceContext, request: api.RetagPagesRequest) -> api.RetagPagesResponse:
    if request.all == bool(request.item_ids):
        raise InvalidInputError.for_field("item_ids", "set exactly one of item_ids and all")
    item_ids = parse_item_ids("item_ids", request.item_ids)
    with map_not_found_to_fields("item_ids[{}]", item_ids), service.store.write() as transaction:
        return api.RetagPagesResponse(page_count=request_retagging(transaction, None if request.all else item_ids))


def _parse_review(message: api.TagReview) -> Review:
    decision = parse_enum("verdict", message.verdict, _DECISIONS)
    return Review(check_id("item", message.item_id), check_tag(message.tag), decision)


def _parse_edit(message: api.DictionaryEdit) -> tuple[str, DictionaryAction]:
    action = parse_enum("action", message.action, _ACTIONS)
    return check_tag(message.tag), action


def _build_page_tag(named_tag: page_tags.NamedTag) -> api.PageTag:
    name, tag = named_tag
    return api.PageTag(
        id=str(tag.key),
        name=name,
        origin=api.TagOrigin.Value(f"TAG_ORIGIN_{tag.origin.name}"),
        confidence=tag.confidence,
        words=tag.words,
        given=tag.is_assigned,
        verdict=api.Verdict.Value(f"VERDICT_{tag.decision.name}") if tag.decision else api.VERDICT_UNSPECIFIED,
    )


def _build_tag_for_review(row: page_tags.TagForReview) -> api.TagForReview:
    tag = _build_page_tag(row.tag)
    return api.TagForReview(item_id=row.item_id, title=row.title, url=row.url, excerpt=row.excerpt, tag=tag)


def _build_entry(entry: dictionary.DictionaryEntry) -> api.DictionaryEntry:
    sources = {
        api.DICTIONARY_SOURCE_OPERATOR: entry.is_listed,
        api.DICTIONARY_SOURCE_PAGES: entry.trusted_page_count,
        api.DICTIONARY_SOURCE_INTERESTS: entry.user_count,
        api.DICTIONARY_SOURCE_TOPIC: entry.is_topic,
    }
    return api.DictionaryEntry(
        id="" if entry.tag_key is None else str(entry.tag_key),
        name=entry.name,
        synonyms=entry.synonyms,
        sources=[source for source, applies in sources.items() if applies],
        status=api.DictionaryStatus.Value(f"DICTIONARY_STATUS_{entry.status.upper()}"),
        trusted_page_count=entry.trusted_page_count,
        predicted_page_count=entry.predicted_page_count,
        user_count=entry.user_count,
    )
