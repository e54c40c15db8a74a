"""The latest likes of the most recently active users, which the profile task writes and the recommenders follow.

A user's entry is replaced as a whole, by compare-and-set on their feedback revision, so repeats and order do not
matter. Each change takes the next value of a counter in the serving pointer, and a reader asks for the entries that
changed after the value that it last saw.
"""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lineartag.models.signals import Likes
from lineartag.storage.backends.redis import Redis

MAX_USERS = 10_000
MAX_LIKES_PER_USER = 100
REVISION_FIELD = "likes"
_ERASED_REVISION = 2**62
_LIKE_DTYPE = np.dtype([("item", "<i4"), ("time", "<f8")])

# KEYS are the pointer, the entries, and the users by their latest change and by their latest like. ARGV is the current
# time, and then each user's key, latest like and entry. The counter starts at the time, so that a reader can tell when
# Redis has been emptied. A user's latest like never moves back, or they could be evicted before a reader saw a change.
_PUT = f"""
    if redis.call('HSETNX', KEYS[1], 'first_likes', ARGV[1]) == 1 then
        redis.call('HSET', KEYS[1], '{REVISION_FIELD}', ARGV[1])
    end
    local revision
    for index = 2, #ARGV, 3 do
        local user, time, entry = ARGV[index], ARGV[index + 1], ARGV[index + 2]
        local old = redis.call('HGET', KEYS[2], user)
        if not old or struct.unpack('>i8', old) < struct.unpack('>i8', entry) then
            revision = revision or redis.call('HINCRBY', KEYS[1], '{REVISION_FIELD}', 1)
            if time == '' then time = redis.call('ZRANGE', KEYS[4], -1, -1, 'WITHSCORES')[2] or 0 end
            redis.call('HSET', KEYS[2], user, entry)
            redis.call('ZADD', KEYS[3], revision, user)
            redis.call('ZADD', KEYS[4], 'GT', time, user)
        end
    end
    for _, user in ipairs(redis.call('ZRANGE', KEYS[4], 0, {-MAX_USERS - 1})) do
        redis.call('HDEL', KEYS[2], user)
        redis.call('ZREM', KEYS[3], user)
        redis.call('ZREM', KEYS[4], user)
    end
"""
_READ = f"""
    local first, revision = unpack(redis.call('HMGET', KEYS[1], 'first_likes', '{REVISION_FIELD}'))
    local is_complete = not first or tonumber(ARGV[1]) < tonumber(first) or tonumber(ARGV[1]) > tonumber(revision)
    local users = redis.call('ZRANGEBYSCORE', KEYS[3], is_complete and '-inf' or '(' .. ARGV[1], '+inf')
    local entries = {{}}
    for index, user in ipairs(users) do entries[index] = redis.call('HGET', KEYS[2], user) end
    local is_full = redis.call('ZCARD', KEYS[4]) >= {MAX_USERS}
    local horizon = is_full and redis.call('ZRANGE', KEYS[4], 0, 0, 'WITHSCORES')[2] or '-inf'
    return {{revision or '0', is_complete and 1 or 0, horizon, users, entries}}
"""


class LikeWindow(NamedTuple):
    """A reader's copy of the likes, at one value of the counter."""

    revision: int = 0
    likes: Likes = Likes()


class RecentLikes:
    def __init__(self, redis: Redis, pointer_key: str) -> None:
        self._redis = redis
        self.keys = [redis.common_prefix + name for name in ("likes", "likes-by-change", "likes-by-time")]
        self._script_keys = [pointer_key, *self.keys]

    def put_likes(self, likes: Likes, revisions: Mapping[int, int]) -> None:
        """Replace the entries of the users in `revisions`, by key. A user in `likes` is an index into those."""
        rows = np.rec.fromarrays([likes.items, likes.times], _LIKE_DTYPE).view(np.ndarray)
        boundaries = np.searchsorted(likes.users, np.arange(len(revisions) + 1)).tolist()
        arguments: list[object] = []
        for (user, revision), start, end in zip(revisions.items(), boundaries, boundaries[1:], strict=False):
            entry = revision.to_bytes(8) + rows[max(start, end - MAX_LIKES_PER_USER) : end].tobytes()
            arguments += user, float(likes.times[end - 1]) if end > start else 0, entry
        self._run_put(arguments)

    def erase_user(self, user_key: int) -> None:
        """Replace the user's entry by an empty one that no late write can replace."""
        self._run_put([user_key, "", _ERASED_REVISION.to_bytes(8)])

    def update_window(self, window: LikeWindow, max_size: int) -> LikeWindow:
        """Return `window` with the changes since its revision, and with at most its `max_size` latest likes."""
        reply = self._redis.run_script(_READ, self._script_keys, window.revision)
        revision, is_complete, horizon, keys, entries = reply
        users = np.array(list(map(int, keys)), np.int64)
        rows = np.frombuffer(b"".join(entry[8:] for entry in entries), _LIKE_DTYPE)
        lengths = np.array([(len(entry) - 8) // _LIKE_DTYPE.itemsize for entry in entries], np.intp)
        kept = Likes() if is_complete else window.likes.take(~np.isin(window.likes.users, users))
        likes = kept.append_rows(Likes(np.repeat(users, lengths), rows["item"], rows["time"]))
        # An evicted user's likes are no later than the horizon, and later changes to them might not be seen.
        return LikeWindow(int(revision), likes.take(likes.times > float(horizon)).select_latest(max_size))

    def _run_put(self, arguments: list[object]) -> None:
        self._redis.run_script(_PUT, self._script_keys, time.time_ns() // 1_000, *arguments)
