"""Client methods for users, their feedback and their wish lists."""

from collections.abc import Iterable, Iterator

from lineartag.client.connection import Connection, iterate_rows, to_list
from lineartag.v1 import profiles_pb2 as profiles
from lineartag.v1 import recommender_pb2 as api
from lineartag.v1 import resources_pb2 as messages
from lineartag.v1 import users_pb2 as users
from lineartag.v1.resources_pb2 import Feedback
from lineartag.v1.wire import MAX_LIST_LENGTH


class UsersMixin(Connection):
    """Users and feedback."""

    def rate(self, user: str, item: str, value: float) -> None:
        """Store a rating, which replaces the user's earlier rating of the item.

        Args:
            user: The user's id. The first write creates the user.
            item: The item's id. An unknown id raises `NotFoundError`.
            value: The rating, on the deployment's scale.
        """
        self.write_feedback([Feedback(user_id=user, item_id=item, value=value)])

    def write_feedback(self, feedback: Iterable[Feedback]) -> None:
        """Store feedback, in one transaction. The items leave their users' lists immediately.

        Args:
            feedback: Up to 10,000 events. A view, click or save needs an `event_id` or an `event_time` to be safe
                to retry.
        """
        self._stub.WriteFeedback(api.WriteFeedbackRequest(feedback=feedback))

    def list_feedback(
        self, user: str = "", item: str = "", kind: messages.FeedbackKind.ValueType = messages.FEEDBACK_KIND_UNSPECIFIED
    ) -> Iterator[Feedback]:
        """Iterate over stored feedback: newest first for one user, and otherwise grouped by user.

        Args:
            user: If set, return only this user's feedback.
            item: If set, return only the feedback on this item.
            kind: If set, return only feedback of this kind.
        """
        request = users.ListFeedbackRequest(user_id=user, item_id=item, kind=kind, page_size=MAX_LIST_LENGTH)
        return iterate_rows(self._stub.ListFeedback, request, "feedback")

    def delete_feedback(
        self, user: str, item: str, kind: messages.FeedbackKind.ValueType = messages.FEEDBACK_KIND_RATING
    ) -> None:
        """Delete a user's feedback of one kind on one item.

        Args:
            user: The user's id.
            item: The item's id.
            kind: The kind of feedback to delete. The default is the rating.
        """
        self._stub.DeleteFeedback(api.DeleteFeedbackRequest(user_id=user, item_id=item, kind=kind))

    def batch_delete_feedback(self, feedback: Iterable[Feedback]) -> None:
        """Delete feedback, in one transaction.

        Args:
            feedback: Up to 10,000 messages, of which only `user_id`, `item_id` and `kind` are read.
        """
        self._stub.BatchDeleteFeedback(users.BatchDeleteFeedbackRequest(feedback=feedback))

    def wish_list(self, user: str) -> Iterator[messages.Item]:
        """Iterate over the items that a user has saved, newest first. Hidden items are omitted.

        Args:
            user: The user's id.
        """
        request = profiles.GetWishListRequest(user_id=user, page_size=MAX_LIST_LENGTH)
        return iterate_rows(self._stub.GetWishList, request, "items")

    def edit_wish_list(self, user: str, *, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        """Add items to a user's wish list, or remove them.

        Args:
            user: The user's id.
            add: The ids of the items to add. Each is stored as feedback of the kind `SAVE`.
            remove: The ids of the items to remove.
        """
        request = profiles.EditWishListRequest(user_id=user, add_item_ids=to_list(add), remove_item_ids=to_list(remove))
        self._stub.EditWishList(request)

    def list_users(self, id_prefix: str = "") -> Iterator[users.User]:
        """Iterate over the users, ordered by id.

        Args:
            id_prefix: If set, return only the users whose id starts with it.
        """
        request = users.ListUsersRequest(id_prefix=id_prefix, page_size=MAX_LIST_LENGTH)
        return iterate_rows(self._stub.ListUsers, request, "users")

    def merge_users(self, visitor: str, user: str) -> None:
        """Move a visitor's data to an account, as when the visitor signs in.

        Args:
            visitor: The visitor's id, which becomes an alias of `user`.
            user: The account's id.
        """
        self._stub.MergeUsers(users.MergeUsersRequest(visitor_id=visitor, user_id=user))

    def export_user(self, user: str) -> users.ExportUserResponse:
        """Return all the data that is stored about a user.

        Args:
            user: The user's id.
        """
        return self._stub.ExportUser(users.ExportUserRequest(user_id=user))

    def erase_user(self, user: str) -> None:
        """Permanently delete a user's data and aliases.

        Args:
            user: The user's id. An unknown id is ignored, so a retry is safe. For an alias, only the alias is deleted.
        """
        self._stub.EraseUser(users.EraseUserRequest(user_id=user))
