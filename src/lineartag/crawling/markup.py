"""HTML decoding and parsing, and extraction of the links that the crawler follows."""

import re

from lxml import etree
from lxml.html import HtmlElement, HTMLParser, document_fromstring
from w3lib.encoding import html_to_unicode

from lineartag.crawling.content import clean_text
from lineartag.crawling.urls import get_site, redirects_to_root, resolve_link

_BLOCKS = ("p", "div", "br", "li", "tr", "td", "blockquote", "pre", "figcaption", "h1", "h2", "h3", "h4", "h5", "h6")
_FEED_TYPES = ("application/rss+xml", "application/atom+xml", "application/feed+json", "application/rdf+xml")
_FEED_PATH = re.compile(r"(/|\.)(feed|rss|atom)(/|\.xml|\.json)?$|/index\.xml$")
_REFRESH = re.compile(r"\s*[0-5](\.\d*)?\s*[;,]\s*url\s*=\s*['\"]?([^'\"]+)", re.IGNORECASE)


def decode_html(data: bytes, content_type: str = "", url: str = "") -> str:
    """Decode `data` as a browser would. If no encoding is declared, the top-level domain of `url` guides detection."""
    return html_to_unicode(content_type or None, data, url=url or None)[1]


def parse_html(markup: str) -> HtmlElement:
    """Return the tree of `markup`, or an empty document if it cannot be parsed."""
    # The explicit encoding overrides any that the markup declares.
    parser = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    try:
        return document_fromstring(markup.replace("\x00", "").encode(errors="replace"), parser)
    except etree.ParserError:
        return document_fromstring("<html></html>")


def strip_markup(fragment: str) -> str:
    """Return all the text of an HTML fragment, with one line for each block element."""
    tree = parse_html(f"<body>{fragment}")
    etree.strip_elements(tree, "script", "style", with_tail=False)
    parts = []
    for event, element in etree.iterwalk(tree, ("start", "end")):
        text = element.text if event == "start" else element.tail
        parts += ["\n" if element.tag in _BLOCKS else "", re.sub(r"\s+", " ", text or "")]
    return clean_text(re.sub(r" ?\n\s*", "\n", "".join(parts)))


def find_base_url(tree: HtmlElement, url: str) -> str:
    """Return the URL against which the relative links of the page at `url` are resolved."""
    return resolve_link(url, tree.xpath("string(//base/@href)")) or url


def find_canonical_url(tree: HtmlElement, url: str) -> str:
    """Return the canonical URL if it is on the same site, or "". The body is ignored: it may hold visitors' markup."""
    links = _find_links(tree, "canonical", scope="/html/head")
    target = url and links and resolve_link(find_base_url(tree, url), links[0].get("href", ""))
    return target if target and get_site(target) == get_site(url) and not redirects_to_root(url, target) else ""


def find_refresh_url(tree: HtmlElement, url: str) -> str:
    """Return the target of a meta refresh within 5 s, or "". One in noscript is ignored: it leads to an error page."""
    for meta in tree.xpath("/html/head/meta[@http-equiv]"):
        match = _REFRESH.match(meta.get("content", ""))
        if match and meta.get("http-equiv").lower() == "refresh":
            target = resolve_link(find_base_url(tree, url), match[2])
            return target if target != url else ""
    return ""


def find_feed_url(tree: HtmlElement, url: str) -> str:
    """Return the page's declared feed (comment feeds last), else its sitemap, else a link with a feed's path, or ""."""
    declared = [link for link in _find_links(tree, "alternate") if _is_feed_link(link)]
    declared.sort(key=lambda link: "comment" in f"{link.get('href')} {link.get('title')}".lower())
    anchors = [link for link in tree.iter("a") if _FEED_PATH.search(link.get("href", ""))]
    base_url = find_base_url(tree, url)
    links = [*declared, *_find_links(tree, "sitemap"), *anchors]
    targets = (resolve_link(base_url, link.get("href", "")) for link in links)
    return next((target for target in targets if target and target != url), "")


def _is_feed_link(link: HtmlElement) -> bool:
    # WordPress also declares its REST API as application/json.
    media_type = link.get("type", "").lower()
    return media_type in _FEED_TYPES or (media_type == "application/json" and "feed" in link.get("href", ""))


def _find_links(tree: HtmlElement, relation: str, scope: str = "") -> list[HtmlElement]:
    return [link for link in tree.xpath(f"{scope}//link[@href]") if relation in link.get("rel", "").lower().split()]
