"""Authorisation: what a method requires of its caller, and the restrictions on user tokens."""

from enum import Enum, auto
from typing import Any, NamedTuple

from google.protobuf.message import Message

from lineartag.errors import InvalidInputError, PermissionDeniedError, UnauthenticatedError
from lineartag.runtime.credentials import Scope
from lineartag.v1.resources_pb2 import Item
from lineartag_recommender.access.authenticator import MISSING_KEY_MESSAGE, Caller

MAX_URLS_WITH_TOKEN = 10


class TokenAccess(Enum):
    """Which user tokens may call a method."""

    NONE = auto()
    OWN_USER = auto()  # Every `user_id` in the request must be the token's user, which is also its default.
    ANY = auto()  # For a method that returns no user's data.
    IF_MAY_ADD_PAGES = auto()


class AccessPolicy(NamedTuple):
    """One method's requirements. `rpc` describes the fields."""

    scope: Scope
    tokens: TokenAccess
    always_needs_key: bool
    token_follows_aliases: bool

    def authorize(self, caller: Caller) -> None:
        """Raise an error unless `caller` may call the method."""
        if self.always_needs_key and not caller.key_id:
            raise UnauthenticatedError(MISSING_KEY_MESSAGE)
        if caller.user is not None:
            if self.tokens is TokenAccess.NONE:
                raise PermissionDeniedError("This call needs a key. A token can access only its own user's data.")
            if self.tokens is TokenAccess.IF_MAY_ADD_PAGES and not caller.may_add_pages:
                raise PermissionDeniedError("This token was created without may_add_pages.")
        if caller.scope < self.scope:
            raise PermissionDeniedError(
                f"This call needs the {self.scope.name.lower()} scope, and the caller has {caller.scope.name.lower()}."
            )

    def restrict_to_user(self, request: Any, user: str) -> None:
        """Check a `request` that was sent with `user`'s token, and set each empty `user_id` in it to `user`."""
        fields = request.DESCRIPTOR.fields_by_name
        if "urls" in fields and len(request.urls) > MAX_URLS_WITH_TOKEN:
            raise InvalidInputError.for_field("urls", f"with a token, the limit is {MAX_URLS_WITH_TOKEN} a call")
        if "options" in fields and request.options.filter.include_hidden:
            raise PermissionDeniedError("A token cannot set include_hidden.")
        if self.tokens is TokenAccess.OWN_USER:
            for message in request.feedback if "feedback" in fields else [request]:
                if message.user_id not in ("", user):
                    raise PermissionDeniedError("A token can access only its own user's data.")
                message.user_id = user


def redact_hidden_items(reply: Message) -> None:
    """Clear the content of hidden items in a reply to a token. Lists exclude them, but a look-up by id does not."""
    for field, value in reply.ListFields():
        if field.message_type is Item.DESCRIPTOR:
            for item in [value] if isinstance(value, Item) else value:
                if item.hidden:
                    item.CopyFrom(Item(id=item.id, hidden=True))
