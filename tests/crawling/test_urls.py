"""URL normalization and address checks. No test resolves a name or opens a socket."""

from ipaddress import IPv4Address

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lineartag.crawling.addresses import PrivateHosts, is_public_address
from lineartag.crawling.urls import get_host, get_site, normalize_url, redirects_to_root, resolve_link
from lineartag.errors import InvalidInputError


@pytest.mark.parametrize(
    ("url", "normalized"),
    [
        (" HTTP://News.Example.:80/a/../b/%7Euser#top\n", "http://news.example/b/~user"),
        ("news.example/a?id=7&utm_source=x&fbclid=1&ref=home", "https://news.example/a?id=7&ref=home"),
        ("https://news.example:443?source=rss-b1----2", "https://news.example/"),
        ("https://news.example/a;jsessionid=9F?b=2&a=1", "https://news.example/a?b=2&a=1"),
        ("https://пример.example/мир вам", "https://xn--e1afmkfd.example/%D0%BC%D0%B8%D1%80%20%D0%B2%D0%B0%D0%BC"),
        ("http://news.example/a%2fb?q=%dcber", "http://news.example/a%2Fb?q=%DCber"),
        ("intranet:8080/wiki", "https://intranet:8080/wiki"),
        ("http://2130706433/", "http://127.0.0.1/"),
        ("http://0x7F.1/", "http://127.0.0.1/"),
        ("http://0177.0.0.1./", "http://127.0.0.1/"),
        ("http://１２７。0。0。1/", "http://127.0.0.1/"),
        ("http://[0:0::1]:81", "http://[::1]:81/"),
    ],
)
def test_url_is_normalized(url, normalized):
    assert normalize_url(url) == normalized


@pytest.mark.parametrize(
    "url",
    ["", "two words", "javascript:alert(1)", "http://", "http://a b/", "http://a:99999/", "http://u:p@a.example/"],
)
def test_invalid_url_is_rejected(url):
    with pytest.raises(InvalidInputError):
        normalize_url(url)


@given(st.sampled_from(["", "http://", "http://a.example/", "http://a.example/?"]), st.text("ab.:/?#%2E@[]\\&= é\t"))
@example("http://a.example/", "?q=%26%3D+%2B")
def test_normalization_is_idempotent(start, rest):
    try:
        normalized = normalize_url(start + rest)
    except InvalidInputError:
        return
    assert normalize_url(normalized) == normalized
    assert get_host(normalized)


def test_link_resolution_and_site_comparison():
    assert resolve_link("https://a.example/x/y", "../z?utm_term=1") == "https://a.example/z"
    assert resolve_link("https://a.example/", "mailto:a@a.example") == resolve_link("", "/relative.png") == ""
    assert get_site("http://www.a.example/") == get_site("https://m.a.example/x")
    assert len({get_site(f"https://{host}/") for host in ("a.example", "b.a.example", "a.example:81")}) == 3
    assert redirects_to_root("https://a.example/2020/post", "https://www.a.example/")
    assert not redirects_to_root("https://a.example/index.html", "https://a.example/")
    assert not redirects_to_root("https://short.example/xyz", "https://a.example/")


NON_PUBLIC_ADDRESSES = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.0.9 172.16.0.1 192.0.0.9 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1
    :: ::1 ::127.0.0.1 fc00::1 fe80::1%eth0 fec0::1 ff0e::1 2001::1 2001:db8::1 2002:7f00:1:: 64:ff9b:1::1
"""


def test_special_purpose_addresses_are_not_public():
    assert [address for address in NON_PUBLIC_ADDRESSES.split() if is_public_address(address)] == []
    assert all(map(is_public_address, ["93.184.0.1", "172.32.0.1", "2a00::1"]))


@given(st.sampled_from([0, 10, 93, 127, 224]), st.integers(0, 2**24 - 1))
def test_embedded_ipv4_address_is_checked_as_ipv4(first, rest):
    address = IPv4Address(first << 24 | rest)
    assert {is_public_address(f"{prefix}{address}") for prefix in ("", "::ffff:", "64:ff9b::")} == {first == 93}
    assert get_host(normalize_url(f"http://{int(address):#x}/")) == str(address)


def test_private_hosts_match_exactly():
    hosts = PrivateHosts("Wiki.corp, 10.0.0.5:80,::1 https://docs.corp/")
    assert all(
        url in hosts for url in ("https://wiki.corp:9/", "http://10.0.0.5/", "http://[::1]/", "http://docs.corp")
    )
    assert not any(url in hosts for url in ("http://a.wiki.corp/", "http://wiki.corp.example/", "http://10.0.0.5:81/"))
    for entry in ("10.0.0.0/8", "*.corp"):
        with pytest.raises(InvalidInputError, match="private_hosts"):
            PrivateHosts(entry)
