"""Loads the certificate files that the settings name. Each error names the invalid setting."""

import ssl
from pathlib import Path

from lineartag.errors import InvalidInputError
from lineartag.runtime.settings import Settings


def create_server_context(settings: Settings) -> ssl.SSLContext | None:
    """Return a server context for `tls_cert` and `tls_key`, or None if they are not set."""
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        message = "tls_cert and tls_key must be PEM files of a certificate and its key, which has no passphrase"
        raise InvalidInputError(f"{message}: {error.strerror}") from None
    return context


def read_key_and_chain(settings: Settings) -> tuple[bytes, bytes] | None:
    """Return the contents of `tls_key` and `tls_cert`, or None if they are not set.

    They are validated here, because gRPC reports an invalid pair as a failure to bind the port.
    """
    if not create_server_context(settings):
        return None
    return Path(settings.tls_key).read_bytes(), Path(settings.tls_cert).read_bytes()


def read_ca_certificates(settings: Settings) -> bytes | None:
    """Return the contents of `tls_ca`, or None to trust the public certificate authorities."""
    if not settings.tls_ca:
        return None
    try:
        ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        raise InvalidInputError(f"tls_ca must be a PEM file of certificates: {error.strerror}") from None
    return Path(settings.tls_ca).read_bytes()
