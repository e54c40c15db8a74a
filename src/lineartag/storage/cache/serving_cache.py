"""The data in Redis that a Recommend call reads.

One hash points to the active model version. Each user has a hash with their state and their profile for each version.
Hidden items and the items' activity have a key each, and the recent likes have three.
"""

import secrets
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from lineartag.errors import UnavailableError
from lineartag.models.signals import HALF_LIFE_SECONDS, DecayedCounts
from lineartag.ranking.profile.overrides import UserState
from lineartag.ranking.retrieval.user_vectors import UserParameters
from lineartag.ranking.snapshot import ItemActivity, Snapshot
from lineartag.storage.backends.redis import Redis
from lineartag.storage.cache.recent_likes import REVISION_FIELD, RecentLikes
from lineartag.storage.cache.stored_profiles import StoredProfile
from lineartag.storage.users.queries import Erasure, UserRef, follow_aliases, hash_user_id

REBUILDING_MESSAGE = "Redis is being rebuilt from Postgres. Try again in a moment; if this lasts, check the trainer."
INTERRUPTED_MESSAGE = "Redis was emptied or restarted during publishing"

# Redis is rebuilt when this changes.
LAYOUT_VERSION = b"5"
# Longer than any write that began before an erasure can take to arrive.
TOMBSTONE_TTL_SECONDS = 3_600
# An alias names an account. While that account is itself being merged, Redis can hold a chain of aliases.
MAX_ALIAS_READS = 4

# A user's hash belongs to one surrogate key. A writer with a lower key read the user before they were erased.
_CLAIM = """
    local owner, writer = tonumber(redis.call('HGET', KEYS[1], 'owner') or 0), tonumber(ARGV[1])
    if writer < owner then return end
    if writer > owner then
        redis.call('DEL', KEYS[1])
        redis.call('HSET', KEYS[1], 'owner', ARGV[1])
    end
"""
_ERASE = f"{_CLAIM} redis.call('EXPIRE', KEYS[1], {TOMBSTONE_TTL_SECONDS})"
# Compare-and-set. Each value starts with its revision in 8 bytes, and is replaced only by one at least as new.
_SET_IF_NEWER = """
    local old = redis.call('HGET', KEYS[1], ARGV[2])
    if not old or struct.unpack('>i8', old) <= struct.unpack('>i8', ARGV[3]) then
        redis.call('HSET', KEYS[1], ARGV[2], ARGV[3])
    end
"""
_CLAIM_AND_SET = _CLAIM + _SET_IF_NEWER
# Writing a profile never creates the hash, so a late write cannot recreate an erased user.
_SET_IF_OWNER = "if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return end" + _SET_IF_NEWER
_RETAIN_FIELDS = """
    local retained = {}
    for _, field in ipairs(ARGV) do retained[field] = true end
    for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
        if not retained[field] then redis.call('HDEL', KEYS[1], field) end
    end
"""
# A publication's id is the epoch and a random token. It deletes the previous version's profiles, so that is cleared.
_BEGIN_PUBLISHING = """
    if redis.call('HGET', KEYS[1], 'previous') ~= ARGV[1] then redis.call('HDEL', KEYS[1], 'previous') end
    redis.call('HSET', KEYS[1], 'next', ARGV[1], 'publication', ARGV[2])
"""
# Returns 0 if Redis was emptied or restarted since publishing began, because profiles may then be missing.
_ACTIVATE_VERSION = """
    if redis.call('HGET', KEYS[1], 'publication') ~= ARGV[2] .. ARGV[3] then return 0 end
    local served = redis.call('HGET', KEYS[1], 'version')
    if served then redis.call('HSET', KEYS[1], 'previous', served) end
    redis.call('HSET', KEYS[1], 'version', ARGV[1], 'run', ARGV[2])
    redis.call('HDEL', KEYS[1], 'next', 'publication')
    return 1
"""


class ActiveVersion(NamedTuple):
    """The pointer to the model version that is served, and the revisions that a reader compares with its own."""

    version: int | None  # None until Redis has been rebuilt, as a missing user would be mistaken for a new one.
    next_version: int | None  # Being published.
    previous_version: int | None  # Its profiles are retained for readers that have not yet loaded `version`.
    catalogue_revision: int
    activity_fingerprint: str
    likes_revision: int

    def has_profiles_for(self, version: int) -> bool:
        return version in (self.version, self.previous_version)

    def is_loaded_in(self, snapshot: Snapshot) -> bool:
        """Return whether `snapshot` has this version, and a catalogue at least as new."""
        return snapshot.version == self.version and snapshot.catalogue.revision >= self.catalogue_revision


class UserView(NamedTuple):
    state: UserState | None
    profile: StoredProfile

    @property
    def is_profile_stale(self) -> bool:
        return self.state is not None and self.profile.feedback_revision < self.state.feedback_revision


_decode_state = msgspec.msgpack.Decoder(UserState).decode
_decode_profile = msgspec.msgpack.Decoder(StoredProfile).decode
_PRIOR_PROFILE = StoredProfile.from_parameters(UserParameters(), 0, 0)
_POINTER_FIELDS = ("run", "version", "next", "previous", "catalogue", "activity", REVISION_FIELD)


class ServingCache:
    """States, profiles and the catalogue are written by compare-and-set on a revision."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._pointer_key = redis.common_prefix + "serving"
        self._hidden_key = redis.common_prefix + "hidden"
        self._activity_key = redis.common_prefix + "activity"
        self.recent_likes = RecentLikes(redis, self._pointer_key)
        self._pointer_command = ("HMGET", self._pointer_key, *_POINTER_FIELDS)
        # A cluster's node can lose its users while the pointer survives. So each shard has an epoch: its node's run id.
        self._shard_epoch_keys = [f"{redis.prefix}filled:{{{shard}}}" for shard in range(redis.shard_count)]

    def read_active_version(self) -> ActiveVersion:
        return self._read_with_pointer([], self._shard_epoch_keys)[0]

    def read_user_views(self, user_ids: Sequence[str], version: int) -> tuple[ActiveVersion, list[UserView]]:
        """Return the pointer, and each user's state and profile for `version`. An alias gets its account's view.

        It takes one round trip, and a further one if there is an alias. Raises UnavailableError until Redis is rebuilt.
        """
        digests = list(map(hash_user_id, user_ids))
        for _ in range(MAX_ALIAS_READS):
            active, views = self._read_views(digests, version)
            accounts = [view.state.account_digest if view.state else b"" for view in views]
            if not any(accounts):
                return active, views
            if not follow_aliases.get():
                break
            digests = [account or digest for account, digest in zip(accounts, digests, strict=True)]
        unknown_user = UserView(None, _PRIOR_PROFILE)
        return active, [unknown_user if account else view for account, view in zip(accounts, views, strict=True)]

    def read_hidden_items(self, catalogue_revision: int) -> list[int]:
        """Return the keys of the items that were hidden after `catalogue_revision`."""
        with self._redis.client() as client:
            return [int(key) for key in client.zrangebyscore(self._hidden_key, f"({catalogue_revision}", "+inf")]

    def read_activity(self) -> ItemActivity | None:
        data = self._redis.run_command("GET", self._activity_key)
        if data is None:
            return None
        rows = np.frombuffer(data, "<f4", offset=8).reshape(3 + len(HALF_LIFE_SECONDS), -1)
        return ItemActivity._make([*rows[:3], DecayedCounts(struct.unpack_from("<d", data)[0], rows[3:])])

    def put_activity(self, activity: ItemActivity, fingerprint: str) -> None:
        *columns, counts = activity
        data = struct.pack("<d", counts.clock) + np.vstack([*columns, counts.values], dtype="<f4").tobytes()
        self._redis.run_command("SET", self._activity_key, data)
        self._redis.run_command("HSET", self._pointer_key, "activity", fingerprint)

    def put_states(self, states: Mapping[UserRef, UserState]) -> None:
        arguments = {user: (user.key, "state", _encode_value(state.revision, state)) for user, state in states.items()}
        self._eval_for_users(_CLAIM_AND_SET, arguments)

    def put_profiles(self, version: int, profiles: Mapping[UserRef, StoredProfile]) -> None:
        """Store the profiles for `version` of those users whose state is in the cache."""
        field = _format_profile_field(version)
        # Both revisions come from one snapshot and only grow, so their sum orders a user's profiles.
        arguments = {
            user: (user.key, field, _encode_value(profile.feedback_revision + profile.catalogue_revision, profile))
            for user, profile in profiles.items()
        }
        self._eval_for_users(_SET_IF_OWNER, arguments)

    def erase_user(self, erasure: Erasure) -> None:
        """Replace the user's hash by a tombstone, whose owner lies between their key and any later user's."""
        key = self._format_user_key(struct.pack(">qq", erasure.high, erasure.low))
        self._redis.run_script(_ERASE, [key], erasure.key + 0.5)
        self.recent_likes.erase_user(erasure.key)

    def put_catalogue(self, revision: int, hidden_revisions: Mapping[int, int]) -> None:
        """Store the catalogue's `revision`, and the revision at which each item in `hidden_revisions` was hidden.

        A reader applies only those that are newer than its own catalogue, so an unhidden item needs no removal.
        """
        if hidden_revisions:
            with self._redis.client() as client:
                client.zadd(self._hidden_key, hidden_revisions, gt=True)
        value = _encode_value(revision, None)
        self._redis.execute_commands(("EVAL", _SET_IF_NEWER, 1, self._pointer_key, 0, "catalogue", value))

    def retain_profiles(self, users: Iterable[UserRef], versions: Sequence[int]) -> None:
        """Delete the profiles of `users` for all versions but `versions`."""
        fields = ["owner", "state", *map(_format_profile_field, versions)]
        self._eval_for_users(_RETAIN_FIELDS, dict.fromkeys(users, fields))

    def clear_previous_version(self) -> None:
        """Tell readers that the previous version's profiles can no longer be relied on."""
        self._redis.execute_commands(("HDEL", self._pointer_key, "previous"))

    def begin_publishing(self, version: int) -> bytes:
        """Have profiles learned for `version` as well as the active one. Return the token for `activate_version`."""
        token = secrets.token_bytes(8)
        self._redis.ping()
        self._redis.run_script(_BEGIN_PUBLISHING, [self._pointer_key], version, self._get_epoch() + token)
        return token

    def activate_version(self, version: int, token: bytes) -> None:
        """Serve `version`. Raises UnavailableError if Redis was emptied or restarted since `token` was issued."""
        self._redis.ping()
        if not self._redis.run_script(_ACTIVATE_VERSION, [self._pointer_key], version, self._get_epoch(), token):
            raise UnavailableError(INTERRUPTED_MESSAGE)

    def abort_publishing(self) -> None:
        self._redis.run_command("HDEL", self._pointer_key, "next", "publication")

    def clear(self) -> None:
        """Delete what may be stale, such as an erased user that Redis has loaded from its last snapshot."""
        with self._redis.client() as client:
            client.unlink(self._pointer_key, self._hidden_key, *self.recent_likes.keys)
        self._redis.delete_keys("user:")
        self._redis.ping()
        self._redis.execute_commands(*(("SET", key, self._redis.get_run_id(key)) for key in self._shard_epoch_keys))

    def _format_user_key(self, digest: bytes) -> str:
        hash_tag = f"{{{self._compute_shard(digest)}}}" if self._shard_epoch_keys else ""
        return f"{self._redis.prefix}user:{hash_tag}{digest.hex()}"

    def _compute_shard(self, digest: bytes) -> int:
        return digest[0] % self._redis.shard_count

    def _get_epoch(self) -> bytes:
        """Return the value that the pointer's `run` field must have for the cache to be trusted."""
        return self._redis.get_run_id(self._pointer_key) + LAYOUT_VERSION

    def _read_views(self, digests: Sequence[bytes], version: int) -> tuple[ActiveVersion, list[UserView]]:
        field = _format_profile_field(version)
        commands = [("HMGET", self._format_user_key(digest), "state", field) for digest in digests]
        shards = set(map(self._compute_shard, digests)) if self._shard_epoch_keys else ()
        active, replies = self._read_with_pointer(commands, [self._shard_epoch_keys[shard] for shard in shards])
        if active.version is None:
            raise UnavailableError(REBUILDING_MESSAGE)
        return active, [
            UserView(state and _decode_state(state[8:]), _decode_profile(profile[8:]) if profile else _PRIOR_PROFILE)
            for state, profile in replies
        ]

    def _read_with_pointer(self, commands: Sequence[object], epoch_keys: list[str]) -> tuple[ActiveVersion, list[Any]]:
        """Return the pointer, and the replies to `commands`.

        The shards' epochs and the pointer are read last: if they are valid, nothing was lost before `commands` ran.
        """
        epoch_commands = [("GET", key) for key in epoch_keys]
        *replies, pointer = self._redis.execute_commands(*commands, *epoch_commands, self._pointer_command)
        are_shards_intact = replies[len(commands) :] == [self._redis.get_run_id(key) for key in epoch_keys]
        epoch, version, next_version, previous_version, catalogue, activity, likes_revision = pointer
        active = ActiveVersion(
            version=int(version) if version and are_shards_intact and epoch == self._get_epoch() else None,
            next_version=int(next_version) if next_version else None,
            previous_version=int(previous_version) if previous_version else None,
            catalogue_revision=int.from_bytes(catalogue[:8]) if catalogue else 0,
            activity_fingerprint=activity.decode() if activity else "",
            likes_revision=int(likes_revision or 0),
        )
        return active, replies[: len(commands)]

    def _eval_for_users(self, script: str, arguments_by_user: Mapping[UserRef, Sequence[object]]) -> None:
        """Run `script` on each user's hash, in one round trip."""
        commands = (
            ("EVAL", script, 1, self._format_user_key(hash_user_id(user.id)), *arguments)
            for user, arguments in arguments_by_user.items()
        )
        self._redis.execute_commands(*commands)


def _encode_value(revision: int, value: object) -> bytes:
    return revision.to_bytes(8) + msgspec.msgpack.encode(value)


def _format_profile_field(version: int) -> str:
    return f"profile:{version}"
