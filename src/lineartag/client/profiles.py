"""Client methods that read and edit profiles."""

from collections.abc import Iterable
from typing import Any

from lineartag.client.connection import Connection, to_list
from lineartag.client.lists import build_list_options
from lineartag.v1 import profiles_pb2 as profiles
from lineartag.v1 import recommender_pb2 as api
from lineartag.v1 import resources_pb2 as messages
from lineartag.v1.resources_pb2 import Profile, ProfileEdit, ProfileView
from lineartag.v1.wire import DEFAULT_LIST_LENGTH


class ProfilesMixin(Connection):
    """Profiles.

    `**view` are the fields of `ProfileView`. `tags_per_side` limits the number of liked tags and of disliked tags that
    are returned, and `explained_per_side` the number of each that come with evidence (10 by default, up to 100).

    An `etag` makes a write conditional. Pass the `etag` of the profile that the user saw, and the call raises
    `ConflictError` if the user's edits have changed since.
    """

    def get_profile(self, user: str, **view: int) -> Profile:
        """Return a user's tag weights, with their edits applied.

        Args:
            user: The user's id. A user with no stored data raises `NotFoundError`.
            **view: The fields of `ProfileView`.
        """
        return self._stub.GetProfile(api.GetProfileRequest(user_id=user, view=ProfileView(**view))).profile

    def edit_profile(
        self,
        user: str,
        edits: Iterable[ProfileEdit] = (),
        *,
        etag: str = "",
        reset_all: bool = False,
        visible_only: bool | None = None,
        **view: int,
    ) -> Profile:
        """Apply edits as one undoable step, and return the updated profile.

        Args:
            user: The user's id.
            edits: The edits, which are applied in order. Each replaces any earlier edit of its tag.
            etag: If set, the profile's expected etag.
            reset_all: Whether to delete all earlier edits first.
            visible_only: Whether the user's lists are ranked by the profile's tags and the item baseline alone.
                None leaves this unchanged.
            **view: The fields of `ProfileView`.
        """
        profile_view = ProfileView(**view)
        request = api.EditProfileRequest(
            user_id=user, edits=edits, etag=etag, reset_all=reset_all, visible_only=visible_only, view=profile_view
        )
        return self._stub.EditProfile(request).profile

    def set_tag(self, user: str, tag: str, weight: float, *, etag: str = "") -> Profile:
        """Override a tag's learned weight, and return the updated profile.

        Args:
            user: The user's id.
            tag: The tag's name or a synonym.
            weight: From -1 to 1, where 0 is the average user's.
            etag: If set, the profile's expected etag.
        """
        edit = ProfileEdit(tag=tag, action=messages.EDIT_ACTION_SET, weight=weight)
        return self.edit_profile(user, [edit], etag=etag)

    def move_tag(self, user: str, tag: str, *, after: str = "", before: str = "", etag: str = "") -> Profile:
        """Set a tag's weight halfway between those of its new neighbours, and return the updated profile.

        Args:
            user: The user's id.
            tag: The tag's name or a synonym.
            after: The tag that is to rank directly above `tag`. At least one of `after` and `before` is required.
            before: The tag that is to rank directly below `tag`.
            etag: If set, the profile's expected etag.
        """
        edit = ProfileEdit(tag=tag, action=messages.EDIT_ACTION_MOVE, after_tag=after, before_tag=before)
        return self.edit_profile(user, [edit], etag=etag)

    def remove_tag(self, user: str, tag: str, *, etag: str = "") -> Profile:
        """Make a tag contribute nothing to the user's scores, and return the updated profile.

        Args:
            user: The user's id.
            tag: The tag's name or a synonym.
            etag: If set, the profile's expected etag.
        """
        return self.edit_profile(user, [ProfileEdit(tag=tag, action=messages.EDIT_ACTION_REMOVE)], etag=etag)

    def block_tag(self, user: str, tag: str, *, etag: str = "") -> Profile:
        """Exclude every item that has a tag from the user's lists, and return the updated profile.

        Args:
            user: The user's id.
            tag: The tag's name or a synonym.
            etag: If set, the profile's expected etag.
        """
        return self.edit_profile(user, [ProfileEdit(tag=tag, action=messages.EDIT_ACTION_BLOCK)], etag=etag)

    def reset_tag(self, user: str, tag: str, *, etag: str = "") -> Profile:
        """Delete the user's edit of a tag, which restores its learned weight, and return the updated profile.

        Args:
            user: The user's id.
            tag: The tag's name or a synonym.
            etag: If set, the profile's expected etag.
        """
        return self.edit_profile(user, [ProfileEdit(tag=tag, action=messages.EDIT_ACTION_RESET)], etag=etag)

    def undo_edit(self, user: str, *, etag: str = "", **view: int) -> Profile:
        """Revert the latest edit step, and return the updated profile. The last 50 steps can be reverted.

        Args:
            user: The user's id. A user with no step to revert raises `PreconditionError`.
            etag: If set, the profile's expected etag. It prevents a retry from reverting a second step.
            **view: The fields of `ProfileView`.
        """
        request = profiles.UndoProfileEditRequest(user_id=user, etag=etag, view=ProfileView(**view))
        return self._stub.UndoProfileEdit(request).profile

    def preview(
        self,
        user: str,
        edits: Iterable[ProfileEdit] = (),
        count: int = DEFAULT_LIST_LENGTH,
        *,
        reset_all: bool = False,
        visible_only: bool | None = None,
        **options: Any,
    ) -> profiles.PreviewProfileEditResponse:
        """Return the list that `recommend` would return after `edit_profile`. Nothing is stored.

        Args:
            user: The user's id.
            edits: As in `edit_profile`.
            count: The number of items, up to 1,000.
            reset_all: As in `edit_profile`.
            visible_only: As in `edit_profile`.
            **options: The fields of `ListOptions`.
        """
        request = profiles.PreviewProfileEditRequest(
            user_id=user,
            edits=edits,
            reset_all=reset_all,
            visible_only=visible_only,
            page_size=count,
            options=build_list_options(options),
        )
        return self._stub.PreviewProfileEdit(request)

    def suggest_profile_tags(self, user: str, count: int = DEFAULT_LIST_LENGTH) -> list[messages.Tag]:
        """Return tags of items that suit a user, other than those that they have edited, stated or like most.

        Args:
            user: The user's id.
            count: The maximum number of tags, up to 1,000.
        """
        request = profiles.SuggestProfileTagsRequest(user_id=user, page_size=count)
        return list(self._stub.SuggestProfileTags(request).tags)

    def set_interests(self, user: str, interests: Iterable[str], **view: int) -> profiles.SetInterestsResponse:
        """Replace a user's stated interests. Their effect on the profile decreases as the user's feedback grows.

        Args:
            user: The user's id.
            interests: Up to 1,000 phrases. Those that match no tag are stored too, and are returned in `unmatched`.
            **view: The fields of `ProfileView`.
        """
        request = profiles.SetInterestsRequest(user_id=user, interests=to_list(interests), view=ProfileView(**view))
        return self._stub.SetInterests(request)
