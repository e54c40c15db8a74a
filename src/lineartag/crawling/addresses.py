"""The IP addresses and private hosts that the crawler may connect to."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from lineartag.crawling.urls import normalize_url
from lineartag.errors import InvalidInputError, quote

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` accepts these in some or all Python versions: protocol assignments, relays, examples and Azure's agent.
_SPECIAL_PURPOSE_CIDRS = ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16", "3fff::/20")
_SPECIAL_PURPOSE = list(map(ip_network, _SPECIAL_PURPOSE_CIDRS))


def is_public_address(address: str) -> bool:
    """Return whether `address` is a global unicast address. IPv4-mapped and NAT64 addresses are checked as IPv4."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address):
        if parsed.ipv4_mapped or parsed in _NAT64:
            parsed = IPv4Address(parsed.packed[-4:])
        elif parsed not in _GLOBAL_UNICAST:
            return False
    return parsed.is_global and not parsed.is_multicast and not any(parsed in block for block in _SPECIAL_PURPOSE)


class PrivateHosts:
    """The allowlist in the setting `private_hosts`. An entry without a port matches every port."""

    def __init__(self, setting: str) -> None:
        self._entries = {_parse_entry(entry) for entry in setting.replace(",", " ").split()}

    def __contains__(self, url: str) -> bool:
        parsed = URL(url)
        return not self._entries.isdisjoint([(parsed.raw_host, None), (parsed.raw_host, parsed.port)])


def _parse_entry(entry: str) -> tuple[str | None, int | None]:
    """Return the normalized host and the explicit port of an allowlist entry."""
    authority = entry.rpartition("://")[2].removesuffix("/")
    url = f"http://[{authority}]" if authority.count(":") > 1 and "[" not in authority else f"http://{authority}"
    try:
        if "/" in authority:
            raise ValueError
        return URL(normalize_url(url)).raw_host, URL(url).explicit_port
    except ValueError:
        raise InvalidInputError(f"private_hosts has {quote(entry)}, which is not a host or a host:port") from None
