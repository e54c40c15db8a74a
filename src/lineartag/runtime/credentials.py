"""Generation and verification of API keys and tokens.

A key's secret is random, so a fast hash of it is as safe as a slow one. A token is signed with a private key that is
derived from the secret of the issuing key, and only the public key is stored.
"""

import hashlib
import hmac
import re
import secrets
from datetime import datetime
from enum import IntEnum
from typing import Literal, NamedTuple

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from lineartag.errors import UnauthenticatedError

INVALID_CREDENTIAL_MESSAGE = "The key or token is invalid, has expired or was revoked."
_SECRET_PATTERN = re.compile(r"lt_([0-9a-f]{10})_[0-9a-f]{40}")


class Scope(IntEnum):
    """A key's permissions. Each scope includes the lower ones, and the values match the API's enum."""

    READ = 1
    WRITE = 2
    ADMIN = 3


class Key(NamedTuple):
    """A stored API key or browser session."""

    id: str
    name: str
    scope: Scope
    digest: bytes
    public_key: bytes
    rate_limit: int
    create_time: datetime
    expire_time: datetime | None
    parent_id: str | None  # For a browser session, the key that signed its sign-in token.


class Claims(msgspec.Struct, frozen=True):
    """The payload of a user's token. Issued tokens contain the encoded names, so those must not change."""

    user: str = msgspec.field(name="sub")
    expiry: int = msgspec.field(name="exp")
    may_write: bool = msgspec.field(name="writes")
    may_add_pages: bool = msgspec.field(name="adds_pages")


class SignInClaims(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The payload of a sign-in token, which has no user and has all the rights of its key."""

    expiry: int = msgspec.field(name="exp")
    purpose: Literal["sign-in"]


def generate_secret() -> str:
    """Return a new key's secret, in the format `lt_<key id>_<160 random bits>`."""
    return f"lt_{secrets.token_hex(5)}_{secrets.token_hex(20)}"


def hash_secret(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def derive_public_key(secret: str) -> bytes:
    """Return the Ed25519 public key that verifies the tokens signed with `secret`."""
    return _derive_private_key(secret).public_key().public_bytes_raw()


def parse_key_id(secret: str) -> str:
    """Return the key id in a key's secret or in a token's header, without verifying either."""
    if match := _SECRET_PATTERN.fullmatch(secret):
        return match[1]
    try:
        return str(jwt.get_unverified_header(secret)["kid"])
    except (jwt.InvalidTokenError, KeyError):
        raise UnauthenticatedError(INVALID_CREDENTIAL_MESSAGE) from None


def sign_token(secret: str, claims: Claims | SignInClaims) -> str:
    """Return a JWT that has `claims` and is issued by the key whose secret is `secret`."""
    signing_key = jwt.Key.load(_derive_private_key(secret), "EdDSA")
    return jwt.encode(msgspec.to_builtins(claims), signing_key, headers={"kid": parse_key_id(secret), "typ": None})


def verify_credential(secret: str, key: Key) -> Claims | SignInClaims | None:
    """Return None if `secret` is the secret of `key`, or its claims if it is a token that `key` issued.

    Raises:
        UnauthenticatedError: It is neither, or the token has expired.
    """
    if hmac.compare_digest(hash_secret(secret), key.digest):
        return None
    verifying_key = jwt.Key.load(Ed25519PublicKey.from_public_bytes(key.public_key), "EdDSA")
    try:
        payload = jwt.decode(secret, verifying_key, ["EdDSA"])
        return msgspec.convert(payload, Claims) if "sub" in payload else msgspec.convert(payload, SignInClaims)
    except (jwt.InvalidTokenError, msgspec.ValidationError):
        raise UnauthenticatedError(INVALID_CREDENTIAL_MESSAGE) from None


def _derive_private_key(secret: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(hmac.digest(secret.encode(), b"tokens", "sha256"))
