"""Client methods for API keys and tokens."""

from datetime import timedelta
from typing import Literal

from google.protobuf.duration_pb2 import Duration

from lineartag.client.connection import Connection
from lineartag.errors import InvalidInputError, quote
from lineartag.v1 import access_pb2 as api

SCOPES = {"read": api.SCOPE_READ, "write": api.SCOPE_WRITE, "admin": api.SCOPE_ADMIN}


class AccessMixin(Connection):
    """Keys and tokens."""

    def get_caller(self) -> api.GetCallerResponse:
        """Return the scope, user and expiry time of this client's credential."""
        return self._access.GetCaller(api.GetCallerRequest())

    def create_token(
        self, user: str, lifetime: timedelta | None = None, *, read_only: bool = False, may_add_pages: bool = False
    ) -> api.CreateTokenResponse:
        """Create a token that is restricted to one user's data. Pass the response's `token` to their browser or app.

        Args:
            user: The user's id. The user need not exist yet.
            lifetime: The time until the token expires: one hour by default, and at most one day.
            read_only: Whether to deny writes. A token from a `read` key is always read-only.
            may_add_pages: Whether the user may submit URLs to the catalogue, and see how pages were tagged.
        """
        request = api.CreateTokenRequest(
            user_id=user, lifetime=_to_duration(lifetime), read_only=read_only, may_add_pages=may_add_pages
        )
        return self._access.CreateToken(request)

    def create_sign_in_token(self) -> api.CreateSignInTokenResponse:
        """Return a 15-minute token with this client's admin rights, which the web page exchanges for a session."""
        return self._access.CreateSignInToken(api.CreateSignInTokenRequest())

    def create_key(
        self,
        name: str,
        scope: Literal["read", "write", "admin"],
        *,
        rate_limit: int = 0,
        lifetime: timedelta | None = None,
    ) -> api.CreateKeyResponse:
        """Create an API key. Store the response's `secret`, which cannot be retrieved again.

        Args:
            name: A label for the key's holder.
            scope: The key's permissions. Each scope includes those before it.
            rate_limit: The maximum calls per second, over all servers. 0 means no limit.
            lifetime: The time until the key expires, at most ten years. By default it is valid until it is revoked.
        """
        if scope not in SCOPES:
            raise InvalidInputError.for_field("scope", f"scope must be read, write or admin, got {quote(scope)}")
        request = api.CreateKeyRequest(
            name=name, scope=SCOPES[scope], rate_limit=rate_limit, lifetime=_to_duration(lifetime)
        )
        return self._access.CreateKey(request)

    def list_keys(self) -> list[api.Key]:
        """Return the valid keys, oldest first."""
        return list(self._access.ListKeys(api.ListKeysRequest()).keys)

    def revoke_key(self, key_id: str) -> None:
        """Revoke a key with its tokens and sessions. Every server rejects them within 5 seconds.

        Args:
            key_id: The key's id, which is the part of its secret between the underscores.
        """
        self._access.RevokeKey(api.RevokeKeyRequest(id=key_id))


def _to_duration(lifetime: timedelta | None) -> Duration | None:
    return None if lifetime is None else Duration(seconds=round(lifetime.total_seconds()))
