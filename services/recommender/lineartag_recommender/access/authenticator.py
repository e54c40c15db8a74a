"""Authenticates calls against an in-memory copy of the keys, so that a check needs neither Postgres nor Redis."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import lru_cache
from weakref import WeakValueDictionary

from lineartag.application.service import RetryLoop
from lineartag.errors import UnauthenticatedError, UnavailableError
from lineartag.runtime import credentials
from lineartag.runtime.credentials import INVALID_CREDENTIAL_MESSAGE, Key, Scope, SignInClaims
from lineartag.storage.admin.keys import read_keys, sync_key_state
from lineartag.storage.store import Store
from lineartag_recommender.access.token_bucket import TokenBucket

POSTGRES_POLL_SECONDS = 1.0
REDIS_POLL_SECONDS = 0.25
# An unknown key may be new, so its call waits for a reload. These three bound the cost of a flood of unknown keys.
RELOAD_TIMEOUT_SECONDS = 1.0
MIN_RELOAD_INTERVAL_SECONDS = 0.02
MAX_WAITING_CALLS = 8
CALLER_CACHE_SIZE = 20_000
# Calls a second. It is separate from the key's limit, so that an end user cannot exhaust the backend's quota.
TOKEN_RATE_LIMIT = 100
MISSING_KEY_MESSAGE = (
    "This call needs a key. Send `authorization: Bearer KEY`, or set LINEARTAG_KEY. "
    "`lineartag keys create NAME --scope read|write|admin` prints a new one."
)


@dataclass(frozen=True, slots=True)
class Caller:
    """The authenticated identity behind a call."""

    scope: Scope
    key_id: str = ""  # The key itself, or the key that issued the token or session.
    secret: str = field(default="", repr=False)  # Empty for a token.
    expiry: float = math.inf  # Unix time.
    rate_limiter: TokenBucket | None = None
    user: str | None = None  # Set for a user token.
    may_add_pages: bool = True
    session_id: str = ""  # Set for a session, and for a token that a session issued.
    is_sign_in_token: bool = False


current_caller: ContextVar[Caller] = ContextVar("caller")
_ANONYMOUS_CALLER = Caller(Scope.ADMIN)


class Authenticator:
    """Background threads reload the keys from Postgres, and exchange revocations and usage through Redis."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._needs_keys = store.settings.needs_keys
        self._keys: dict[str, Key] = {}
        self._key_buckets: dict[str, TokenBucket] = {}
        # Each entry lives as long as a cached Caller refers to it, so evicting one encoding of a token resets nothing.
        self._token_buckets: WeakValueDictionary[Hashable, TokenBucket] = WeakValueDictionary()
        self._token_buckets_lock = threading.Lock()
        self._revoked_ids: set[str] = set()
        self._reload_start_time = -math.inf  # Of the latest reload that has finished.
        self._reload_requested = threading.Event()
        self._reloaded = threading.Condition()
        self._waiting_calls = threading.Semaphore(MAX_WAITING_CALLS)
        self._get_caller = lru_cache(CALLER_CACHE_SIZE)(self._verify_header)
        self._reload_keys()
        for poll in (self._poll_postgres, self._poll_redis):
            threading.Thread(target=_poll_forever, args=(poll,), name="authenticator", daemon=True).start()

    def authenticate(self, authorization: str | None, *, is_precheck: bool = False) -> Caller:
        """Authenticate a call, and count it against its rate limit.

        Args:
            authorization: The header's value. It is checked even if keys are optional, as the gateway relies on that.
            is_precheck: The gateway is checking a caller before it parses their body, and will then make the real call.
                A key is not charged twice for that. A token is, since its body may never parse.
        """
        if authorization is None:
            if self._needs_keys:
                raise UnauthenticatedError(MISSING_KEY_MESSAGE)
            return _ANONYMOUS_CALLER
        caller = self._get_caller(authorization)
        has_session_ended = caller.session_id and not self._is_active(caller.session_id)
        if has_session_ended or not self._is_active(caller.key_id) or caller.expiry <= time.time():
            raise UnauthenticatedError(INVALID_CREDENTIAL_MESSAGE)
        if caller.rate_limiter:
            caller.rate_limiter.acquire(0 if is_precheck and caller.user is None else 1)
        return caller

    def _is_active(self, key_id: str) -> bool:
        return key_id in self._keys and key_id not in self._revoked_ids

    def _verify_header(self, authorization: str) -> Caller:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("Send the key or token as `authorization: Bearer SECRET`.")
        secret = secret.strip()
        key = self._require_key(credentials.parse_key_id(secret))
        claims = credentials.verify_credential(secret, key)
        root_key_id = key.parent_id or key.id
        caller = Caller(
            scope=key.scope,
            key_id=root_key_id,
            expiry=key.expire_time.timestamp() if key.expire_time else math.inf,
            rate_limiter=self._key_buckets.get(root_key_id),
            session_id=key.id if key.parent_id else "",
        )
        if claims is None:
            return replace(caller, secret=secret)
        caller = replace(caller, expiry=min(caller.expiry, claims.expiry))
        if isinstance(claims, SignInClaims):
            return replace(caller, is_sign_in_token=True)
        with self._token_buckets_lock:
            # Keyed by the token's claims and not by its text, which has many valid encodings.
            bucket = self._token_buckets.setdefault((key.id, claims), TokenBucket(TOKEN_RATE_LIMIT))
        scope = min(key.scope, Scope.WRITE if claims.may_write else Scope.READ)
        return replace(caller, scope=scope, rate_limiter=bucket, user=claims.user, may_add_pages=claims.may_add_pages)

    def _require_key(self, key_id: str) -> Key:
        if key_id not in self._keys and key_id not in self._revoked_ids and self._waiting_calls.acquire(blocking=False):
            request_time = time.monotonic()
            self._reload_requested.set()
            with self._reloaded:
                self._reloaded.wait_for(lambda: self._reload_start_time > request_time, RELOAD_TIMEOUT_SECONDS)
            self._waiting_calls.release()
        key = self._keys.get(key_id)
        if key is None:
            raise UnauthenticatedError(INVALID_CREDENTIAL_MESSAGE)
        return key

    def _poll_postgres(self) -> None:
        time.sleep(MIN_RELOAD_INTERVAL_SECONDS)
        self._reload_requested.wait(POSTGRES_POLL_SECONDS)
        self._reload_requested.clear()
        self._reload_keys()

    def _reload_keys(self) -> None:
        start_time = time.monotonic()
        keys = self._store.database.run_query(read_keys)
        # Set before the keys, so that no Caller is cached without its key's rate limiter.
        self._key_buckets = {
            key.id: self._key_buckets.get(key.id) or TokenBucket(key.rate_limit) for key in keys if key.rate_limit
        }
        with self._reloaded:
            self._keys = {key.id: key for key in keys}
            self._reload_start_time = start_time
            self._reloaded.notify_all()

    def _poll_redis(self) -> None:
        time.sleep(REDIS_POLL_SECONDS)
        buckets = self._key_buckets
        call_counts = {key_id: bucket.unsynced_count for key_id, bucket in buckets.items()}
        revoked_ids, total_counts = sync_key_state(self._store.redis, call_counts)
        self._revoked_ids |= revoked_ids
        for key_id, total_count in total_counts.items():
            buckets[key_id].sync_usage(call_counts[key_id], total_count)


def _poll_forever(poll: Callable[[], None]) -> None:
    retry_loop = RetryLoop()
    while True:
        # While a database is unavailable, the keys in memory stay in effect.
        with retry_loop.suppress_and_backoff(), suppress(UnavailableError):
            poll()
