"""URL normalization, link resolution and same-site checks."""

import re
from collections.abc import Callable
from contextlib import suppress
from socket import inet_aton, inet_ntoa

from yarl import URL

from lineartag.errors import InvalidInputError, quote
from lineartag.records import MAX_URL_LENGTH, check_text, check_url

_TRACKING = re.compile(
    r"(utm_\w+|(pk|mtm|piwik)_(campaign|source|medium|kwd|keyword|content|cid)|hsa_\w+|(fb|g|d|y|ys|tw|tt|ms)clid"
    r"|msclkid|[gw]braid|gad_\w+|gclsrc|srsltid|igshid|mc_[ce]id|_ga|_gl|_hsenc|_hsmi|__hs\w+|_openstat|mkt_tok"
    r"|vero_(id|conv)|oly_(anon|enc)_id|wt[._]mc(_id)?|ref_src|phpsessid|jsessionid)(=.*)?"
    r"|(source|src|from|ref)=(rss|feed)\b.*",
    re.IGNORECASE,
)
_SESSION = re.compile(r";jsessionid=[^/]*$", re.IGNORECASE)
_BARE_HOST = re.compile(r"([\w-]+(\.[\w-]+)+\.?(:\d+)?|[\w-]+:\d+)([/?#].*)?")
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*|[0-9a-f:.]+", re.ASCII)
_MAX_HOST_LENGTH = 253
_VARIANT = re.compile(r"^(www\d?|m|mobile|amp)\.(?=.+\.)")
_FRONT_PAGE = re.compile(r"/((index|default|home|main)(\.\w+|/)?|[a-z]{2}([-_][a-z]{2})?/?)?", re.IGNORECASE)


def normalize_url(url: str) -> str:
    """Return the URL that identifies a page: `normalize_request_url` without tracking parameters and session ids."""
    base, _, query = normalize_request_url(url).partition("?")
    query = "&".join(parameter for parameter in query.split("&") if parameter and not _TRACKING.fullmatch(parameter))
    return _SESSION.sub("", base) + (f"?{query}" if query else "")


def normalize_request_url(url: str) -> str:
    """Remove the fragment, and normalize the host, port, path and escapes. A bare host gets the scheme https.

    Raises:
        InvalidInputError: `url` is not an http or https URL, is too long, or contains credentials.
    """
    check_text("URL", url, MAX_URL_LENGTH)
    text = re.sub(r"^(https?://)?", lambda scheme: scheme[0].lower(), url.strip(), flags=re.IGNORECASE)
    try:
        parsed = URL(f"https://{text}" if _BARE_HOST.fullmatch(text) else text)
        host = _normalize_host(parsed.raw_host or "")
        port = None if parsed.is_default_port() else parsed.port
        if parsed.scheme not in ("http", "https") or len(host) > _MAX_HOST_LENGTH or not _HOST.fullmatch(host):
            raise ValueError
    except ValueError:
        raise InvalidInputError(f"{quote(url)} is not an http or https URL") from None
    if parsed.raw_user or parsed.raw_password:
        raise InvalidInputError("a URL must not contain a user name or password, because it is shown with its item")
    authority = (f"[{host}]" if ":" in host else host) + ("" if port is None else f":{port}")
    return check_url(f"{parsed.scheme}://{authority}{parsed.raw_path_qs}")


def resolve_link(base_url: str, link: str, normalize: Callable[[str], str] = normalize_url) -> str:
    """Return `link` resolved against `base_url` and normalized, or "" if the result is not an http or https URL."""
    with suppress(ValueError):
        if link.strip() and (target := URL(base_url).join(URL(link.strip()))).scheme:
            return normalize(str(target))
    return ""


def list_name_variants(name: str) -> list[str]:
    """Return the forms in which a URL or an item id may be stored: unchanged, and normalized if it is a URL."""
    try:
        return list(dict.fromkeys([name, normalize_url(name)]))
    except InvalidInputError:
        return [name]


def get_host(url: str) -> str:
    return URL(url).raw_host or ""


def get_site(url: str) -> str:
    """Return the host and any non-default port, without a prefix such as www. Other subdomains are separate sites."""
    return _VARIANT.sub("", URL(url).host_port_subcomponent or "")


def redirects_to_root(source_url: str, target_url: str) -> bool:
    """Return whether an inner page points to its site's root, as soft 404s and wrong canonical links do."""
    is_inner_page = not _FRONT_PAGE.fullmatch(URL(source_url).path)
    return is_inner_page and URL(target_url).raw_path_qs == "/" and get_site(source_url) == get_site(target_url)


def _normalize_host(host: str) -> str:
    host = host.removesuffix(".")
    # Resolvers interpret 2130706433, 0x7f.1 and 0177.0.0.1 all as 127.0.0.1.
    with suppress(OSError):
        return inet_ntoa(inet_aton(host)) if _HOST.fullmatch(host) else host
    return host
