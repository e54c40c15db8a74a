"""Keys, tokens and sessions."""

import math
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from lineartag.errors import InvalidInputError, NotFoundError, PermissionDeniedError, prefix_error_field
from lineartag.records import check_id
from lineartag.runtime.credentials import Claims, Key, Scope, SignInClaims, sign_token
from lineartag.runtime.logs import log
from lineartag.storage.admin import keys
from lineartag.v1 import access_pb2 as api
from lineartag_recommender.access.authenticator import current_caller
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.parsing import parse_user_id
from lineartag_recommender.replies import build_timestamp
from lineartag_recommender.rpc import Pool, ServiceContext, rpc

DEFAULT_TOKEN_LIFETIME = timedelta(hours=1)
MAX_TOKEN_LIFETIME = timedelta(days=1)
MAX_KEY_LIFETIME = timedelta(days=3_660)
SIGN_IN_TOKEN_LIFETIME = timedelta(minutes=15)
SESSION_LIFETIME = timedelta(hours=12)


@rpc(Scope.READ, TokenAccess.ANY, Pool.IN_MEMORY)
def get_caller(service: ServiceContext, request: api.GetCallerRequest) -> api.GetCallerResponse:
    caller = current_caller.get()
    return api.GetCallerResponse(
        scope=api.Scope.ValueType(caller.scope),
        key_id=caller.key_id,
        user_id=caller.user or "",
        may_add_pages=caller.may_add_pages and caller.scope >= Scope.WRITE,
        is_sign_in_token=caller.is_sign_in_token,
        expire_time=Timestamp(seconds=int(caller.expiry)) if caller.expiry < math.inf else None,
    )


@rpc(Scope.READ)
def create_token(service: ServiceContext, request: api.CreateTokenRequest) -> api.CreateTokenResponse:
    caller = current_caller.get()
    expiry = _compute_expiry(_parse_lifetime(request, MAX_TOKEN_LIFETIME) or DEFAULT_TOKEN_LIFETIME)
    if caller.is_sign_in_token:
        raise PermissionDeniedError("A sign-in token cannot sign other tokens. Use a key or a session.")
    may_write = caller.scope >= Scope.WRITE and not request.read_only
    if request.may_add_pages and not may_write:
        raise PermissionDeniedError("may_add_pages needs a write key, and a token that is not read_only.")
    claims = Claims(parse_user_id(request), expiry, may_write, request.may_add_pages)
    token = sign_token(caller.secret or keys.ensure_owner_key(service.store), claims)
    return api.CreateTokenResponse(token=token, expire_time=Timestamp(seconds=expiry))


@rpc(Scope.ADMIN, always_needs_key=True)
def create_sign_in_token(
    service: ServiceContext, request: api.CreateSignInTokenRequest
) -> api.CreateSignInTokenResponse:
    caller = current_caller.get()
    if caller.is_sign_in_token or caller.session_id:
        raise PermissionDeniedError("CreateSignInToken needs an admin key, not a session or a sign-in token.")
    expiry = _compute_expiry(SIGN_IN_TOKEN_LIFETIME)
    token = sign_token(caller.secret, SignInClaims(expiry=expiry, purpose="sign-in"))
    return api.CreateSignInTokenResponse(token=token, expire_time=Timestamp(seconds=expiry))


@rpc(Scope.ADMIN, always_needs_key=True)
def create_session(service: ServiceContext, request: api.CreateSessionRequest) -> api.CreateSessionResponse:
    caller = current_caller.get()
    # A session has a secret, so it could sign its own sign-in token and renew itself indefinitely.
    if not caller.is_sign_in_token or caller.session_id:
        raise PermissionDeniedError("CreateSession needs a sign-in token. `lineartag link` prints one.")
    with service.store.database.connection() as connection:
        session, secret = keys.create_key(
            connection, "session", caller.scope, lifetime=SESSION_LIFETIME, parent_id=caller.key_id
        )
    log.info("Created the session %s for the key %s", session.id, caller.key_id)
    return api.CreateSessionResponse(secret=secret, expire_time=build_timestamp(session.expire_time))


@rpc(Scope.ADMIN, always_needs_key=True)
def delete_session(service: ServiceContext, request: api.DeleteSessionRequest) -> None:
    session_id = current_caller.get().session_id
    if session_id:
        with suppress(NotFoundError):  # The call is a retry.
            keys.revoke_key(service.store, session_id)


@rpc(Scope.ADMIN, always_needs_key=True)
def create_key(service: ServiceContext, request: api.CreateKeyRequest) -> api.CreateKeyResponse:
    name = check_id("name", request.name, "name")
    lifetime = _parse_lifetime(request, MAX_KEY_LIFETIME)
    if not Scope.READ <= request.scope <= Scope.ADMIN:
        raise InvalidInputError.for_field("scope", "a key needs a scope: read, write or admin")
    if request.rate_limit < 0:
        raise InvalidInputError.for_field("rate_limit", f"it must be >= 0, got {request.rate_limit}")
    with service.store.database.connection() as connection:
        key, secret = keys.create_key(connection, name, Scope(request.scope), request.rate_limit, lifetime)
    log.info("Created the %s key %s, named %r", key.scope.name.lower(), key.id, name)
    return api.CreateKeyResponse(key=_build_key(key), secret=secret)


@rpc(Scope.ADMIN, always_needs_key=True)
def list_keys(service: ServiceContext, request: api.ListKeysRequest) -> api.ListKeysResponse:
    stored_keys = service.store.database.run_query(keys.read_keys)
    return api.ListKeysResponse(keys=[_build_key(key) for key in stored_keys if not key.parent_id])


@rpc(Scope.ADMIN, always_needs_key=True)
def revoke_key(service: ServiceContext, request: api.RevokeKeyRequest) -> None:
    # The id may be a whole secret, which must not be echoed in an error.
    key_id = request.id.split("_")[1] if request.id.startswith("lt_") else request.id
    with prefix_error_field("id"):
        keys.revoke_key(service.store, check_id("id", key_id))
    log.info("Revoked the key %s", key_id)
    keys.ensure_owner_key(service.store)


def _compute_expiry(lifetime: timedelta) -> int:
    """Return the Unix time at which a new token expires: after `lifetime`, or with the caller's key."""
    return math.ceil(min(time.time() + lifetime.total_seconds(), current_caller.get().expiry))


def _parse_lifetime(request: Any, limit: timedelta) -> timedelta | None:
    if not request.HasField("lifetime"):
        return None
    if not 1 <= request.lifetime.seconds <= limit.total_seconds():
        raise InvalidInputError.for_field("lifetime", f"it must be from 1 to {limit.total_seconds():,.0f} seconds")
    return timedelta(seconds=request.lifetime.seconds)


def _build_key(key: Key) -> api.Key:
    return api.Key(
        id=key.id,
        name=key.name,
        scope=api.Scope.ValueType(key.scope),
        rate_limit=key.rate_limit,
        create_time=build_timestamp(key.create_time),
        expire_time=build_timestamp(key.expire_time),
    )
