"""A user's profile edits and serving state. These structs are stored as arrays, so their field order is fixed."""

import hashlib
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
from numpy.typing import NDArray

from lineartag.errors import InvalidInputError, quote
from lineartag.records import Edit, EditAction

TagRedirects = Mapping[int, int | None]  # The canonical key of each merged tag, and None for each deleted one.


class TagEdit(msgspec.Struct, frozen=True, array_like=True):
    tag: int
    action: EditAction
    weight: float | None  # On the display scale, for SET.


class ProfileOverrides(msgspec.Struct, frozen=True, array_like=True):
    """An edit keeps the tag key that it was made with, so merging tags rewrites no stored edits."""

    edits: list[TagEdit] = []  # Oldest first.
    visible_only: bool = False

    @property
    def etag(self) -> str:
        content = msgspec.msgpack.encode((sorted(self.edits, key=lambda edit: edit.tag), self.visible_only))
        return hashlib.blake2b(content, digest_size=8).hexdigest()

    def get_active_edits(self, redirects: TagRedirects, tag_count: int) -> dict[int, TagEdit]:
        """Return the edit of each canonical tag below `tag_count`, oldest first.

        If merged tags have conflicting edits, a BLOCK takes precedence, and otherwise the latest edit.
        """
        edits: dict[int, TagEdit] = {}
        for edit in self.edits:
            tag = redirects.get(edit.tag, edit.tag)
            if tag is not None and tag < tag_count:
                previous = edits.pop(tag, edit)
                edits[tag] = previous if previous.action is EditAction.BLOCK else edit
        return edits

    def apply_edits(self, edits: Iterable[TagEdit], redirects: TagRedirects) -> "ProfileOverrides":
        """Return a copy in which `edits` replace the earlier edits of their tags. A RESET only removes them."""
        latest = {edit.tag: edit for edit in edits}
        kept = [edit for edit in self.edits if redirects.get(edit.tag, edit.tag) not in latest]
        added = [edit for edit in latest.values() if edit.action is not EditAction.RESET]
        return ProfileOverrides(kept + added, self.visible_only)

    def apply_flags(self, reset_all: bool, visible_only: bool | None) -> "ProfileOverrides":
        """Return a copy without edits if `reset_all`, and with `visible_only` set unless it is None."""
        edits = [] if reset_all else self.edits
        return ProfileOverrides(edits, self.visible_only if visible_only is None else visible_only)


class UserState(msgspec.Struct, frozen=True, array_like=True):
    """What the user's next list must reflect without waiting for the trainer. The defaults are an unknown user."""

    revision: int = 0
    feedback_revision: int = 0
    seen_bytes: bytes = b""  # The keys of the items with feedback, as big-endian int32.
    ignored_bytes: bytes = b""  # Likewise, one key for each impression of an item that has no feedback.
    overrides: ProfileOverrides = ProfileOverrides()
    can_undo: bool = False
    interests: list[str] = []
    account_digest: bytes = b""  # Set if the user id is an alias. The account holds the state.

    @property
    def seen(self) -> NDArray[np.int32]:
        return np.frombuffer(self.seen_bytes, ">i4")

    @property
    def ignored(self) -> NDArray[np.int32]:
        return np.frombuffer(self.ignored_bytes, ">i4")


def resolve_move(edit: Edit, tag_keys: Mapping[str, int], weights: Mapping[int, float]) -> TagEdit:
    """Return the SET that puts a tag midway between its new neighbours, given the profile's display `weights`."""
    tag = tag_keys[edit.tag]
    neighbours = [tag_keys[name] if name else None for name in (edit.after, edit.before)]
    if tag in neighbours:
        raise InvalidInputError(f"{quote(edit.tag)} cannot be its own neighbour")
    upper, lower = (None if key is None else weights.get(key, 0.0) for key in neighbours)
    other_weights = [weight for key, weight in weights.items() if key != tag]
    if upper is None:
        upper = min((weight for weight in other_weights if lower is None or weight > lower), default=1.0)
    if lower is None:
        lower = max((weight for weight in other_weights if weight < upper), default=-1.0)
    if upper < lower:
        raise InvalidInputError(f"{quote(edit.after)} is below {quote(edit.before)}, so nothing is between them")
    return TagEdit(tag, EditAction.SET, (upper + lower) / 2)
