"""Client methods that return ranked lists."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from lineartag.client.connection import Connection, to_list, wrap_strings
from lineartag.v1 import lists_pb2 as lists
from lineartag.v1 import recommender_pb2 as api
from lineartag.v1.resources_pb2 import ListOptions
from lineartag.v1.wire import DEFAULT_LIST_LENGTH, MAX_BATCH_ROWS, MAX_LIST_LENGTH


def build_list_options(options: Mapping[str, Any]) -> ListOptions | None:
    """Return the message that has the fields in `options`, or None if it would be empty."""
    message = ListOptions(**wrap_strings(ListOptions(), options))
    return message if message.ListFields() else None


def _build_page_fields(count: int, page_token: str, options: Mapping[str, Any]) -> dict[str, Any]:
    return {"page_size": count, "page_token": page_token, "options": build_list_options(options)}


def _to_mapping(values: Iterable[str] | Mapping[str, float]) -> Mapping[str, float | None]:
    return values if isinstance(values, Mapping) else dict.fromkeys(to_list(values))


class ListsMixin(Connection):
    """Ranked lists.

    `**options` are the fields of `ListOptions`: `filter`, `full_reasons`, `max_reasons`, `diversity` and
    `new_item_share`. A `filter` is a `Filter` or a dictionary of its fields, such as `{"any_tags": ["western"]}`.
    """

    def recommend(
        self, user: str, count: int = DEFAULT_LIST_LENGTH, *, page_token: str = "", **options: Any
    ) -> api.RecommendResponse:
        """Return the highest-scoring items that a user has no feedback on, each with its reasons.

        Args:
            user: The user's id. An unknown user gets a non-personalised list, with `new_user` set.
            count: The page size, up to 1,000.
            page_token: The previous response's `next_page_token`.
            **options: The fields of `ListOptions`.
        """
        request = api.RecommendRequest(user_id=user, **_build_page_fields(count, page_token, options))
        return self._stub.Recommend(request)

    def recommend_for_each(
        self, users: Iterable[str], count: int = DEFAULT_LIST_LENGTH, **options: Any
    ) -> Iterator[lists.UserList]:
        """Iterate over the first page of `recommend` for each user, in as few calls as the batch limits allow.

        Args:
            users: Any number of user ids.
            count: The number of items for each user, up to 1,000.
            **options: The fields of `ListOptions`.
        """
        user_ids = to_list(users)
        batch_size = max(1, min(MAX_LIST_LENGTH, MAX_BATCH_ROWS // max(count, DEFAULT_LIST_LENGTH)))
        for start in range(0, len(user_ids), batch_size):
            request = lists.BatchRecommendRequest(
                user_ids=user_ids[start : start + batch_size], page_size=count, options=build_list_options(options)
            )
            yield from self._stub.BatchRecommend(request).lists

    def recommend_for_visitor(
        self,
        items: Iterable[str] | Mapping[str, float] = (),
        tags: Iterable[str] | Mapping[str, float] = (),
        count: int = DEFAULT_LIST_LENGTH,
        *,
        page_token: str = "",
        **options: Any,
    ) -> lists.RecommendForVisitorResponse:
        """Return recommendations for an anonymous visitor. Nothing is stored.

        Args:
            items: Up to 1,000 ids of liked items, or a mapping from item id to rating, with the latest last.
            tags: The names of liked tags, or a mapping from tag name to a weight from -1 to 1.
            count: The page size, up to 1,000.
            page_token: The previous response's `next_page_token`.
            **options: The fields of `ListOptions`.
        """
        request = lists.RecommendForVisitorRequest(
            items=[lists.VisitorItem(item_id=item, rating=rating) for item, rating in _to_mapping(items).items()],
            tags=[lists.VisitorTag(name=tag, weight=weight) for tag, weight in _to_mapping(tags).items()],
            **_build_page_fields(count, page_token, options),
        )
        return self._stub.RecommendForVisitor(request)

    def rank(
        self, user: str, items: Iterable[str], count: int = MAX_LIST_LENGTH, *, page_token: str = "", **options: Any
    ) -> lists.RankItemsResponse:
        """Return candidate items in descending order of a user's score.

        Args:
            user: The user's id.
            items: Up to 10,000 item ids. Seen items are ranked too. Hidden, expired and blocked items are dropped.
            count: The page size, up to 1,000.
            page_token: The previous response's `next_page_token`.
            **options: The fields of `ListOptions`.
        """
        fields = _build_page_fields(count, page_token, options)
        return self._stub.RankItems(lists.RankItemsRequest(user_id=user, item_ids=to_list(items), **fields))

    def similar(
        self, item: str, count: int = DEFAULT_LIST_LENGTH, *, user: str = "", page_token: str = "", **options: Any
    ) -> lists.ListSimilarItemsResponse:
        """Return the items that are most similar to one item, by their tags and their users.

        Args:
            item: The item's id.
            count: The page size, up to 1,000.
            user: If set, exclude the items that this user has seen or blocked.
            page_token: The previous response's `next_page_token`.
            **options: The fields of `ListOptions`.
        """
        fields = _build_page_fields(count, page_token, options)
        return self._stub.ListSimilarItems(lists.ListSimilarItemsRequest(item_id=item, user_id=user, **fields))

    def browse(
        self,
        order: Literal["popular", "trending", "newest"],
        count: int = DEFAULT_LIST_LENGTH,
        *,
        user: str = "",
        page_token: str = "",
        **options: Any,
    ) -> lists.BrowseItemsResponse:
        """Return a non-personalised list.

        Args:
            order: `popular` sorts by the number of users who liked an item, `trending` by how far its recent likes
                exceed its usual rate, and `newest` by its publication time.
            count: The page size, up to 1,000.
            user: If set, exclude the items that this user has seen or blocked.
            page_token: The previous response's `next_page_token`.
            **options: The fields of `ListOptions`.
        """
        fields = _build_page_fields(count, page_token, options)
        browse_order = lists.BrowseOrder.Value(f"BROWSE_ORDER_{order.upper()}")
        return self._stub.BrowseItems(lists.BrowseItemsRequest(order=browse_order, user_id=user, **fields))

    def search(
        self, query: str, count: int = DEFAULT_LIST_LENGTH, *, user: str = "", page_token: str = "", **options: Any
    ) -> lists.SearchItemsResponse:
        """Search for items by title and tag.

        Args:
            query: Words, each of which must be a prefix of a word in the title or in a tag. Case and accents are
                ignored.
            count: The page size, up to 1,000.
            user: If set, exclude the items that this user has blocked.
            page_token: The previous response's `next_page_token`.
            **options: The fields of `ListOptions`.
        """
        request = lists.SearchItemsRequest(query=query, user_id=user, **_build_page_fields(count, page_token, options))
        return self._stub.SearchItems(request)

    def explain(
        self, user: str, item: str, count: int = DEFAULT_LIST_LENGTH, **options: Any
    ) -> lists.ExplainItemResponse:
        """Return why an item is, or is not, on the first page of `recommend`.

        Args:
            user: The user's id.
            item: The item's id.
            count: The page size of the list to explain.
            **options: The fields of `ListOptions` of the list to explain.
        """
        list_options = build_list_options(options)
        request = lists.ExplainItemRequest(user_id=user, item_id=item, page_size=count, options=list_options)
        return self._stub.ExplainItem(request)

    def predict(self, user: str, items: Iterable[str]) -> list[float]:
        """Return a user's predicted rating of each item, on the deployment's scale. Profile edits have no effect.

        Args:
            user: The user's id. An unknown user gets the average user's ratings.
            items: The item ids. An unknown id raises `NotFoundError`.
        """
        return list(self._stub.PredictRatings(api.PredictRatingsRequest(user_id=user, item_ids=to_list(items))).ratings)

    def report_shown(self, user: str, items: Iterable[str], list_id: str, model_version: int | None = None) -> None:
        """Record impressions. An item that is displayed and gets no feedback ranks lower in the user's later lists.

        Args:
            user: The user's id.
            items: The ids of the displayed items.
            list_id: The list response's `list_id`. An item counts once for each list, so a retry is safe.
            model_version: The list response's `model_version`, by which click-through rates are grouped.
        """
        request = lists.ReportShownRequest(
            user_id=user, item_ids=to_list(items), list_id=list_id, model_version=model_version
        )
        self._stub.ReportShown(request)
