import gzip
import json
from datetime import UTC, datetime

import pytest

from crawling.websites import make_rss, make_sitemap
from lineartag.crawling import feeds, markup
from lineartag.crawling.content import PageContent
from lineartag.crawling.feeds import parse_feed
from lineartag.crawling.outcomes import CrawlError

URL = "https://news.example/blog/feed"
RSS = make_rss(
    """<title>Чай &amp; кофе</title><link>/tea?utm_medium=rss</link><pubDate>Thu, 04 Mar 2021 08:00:00 +0300</pubDate>
    <description><![CDATA[<p>Пей <b>чай</b>.</p><script>x()</script><p>Часто.</p>]]></description>
    <category>Напитки</category><category>напитки</category><category>Без рубрики</category>
    <enclosure url="https://news.example/tea.jpg" type="image/jpeg"/><author><title>Editor</title></author>"""
)
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><title>The Daily</title><entry><id>tag:1</id>
    <title>Чай &amp; кофе</title><link href="../tea"/><link rel="enclosure" type="image/jpeg" href="/tea.jpg"/>
    <updated>2021-03-04T05:00:00Z</updated><category term="7" label="Напитки"/>
    <content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><p>Пей чай.</p><p>Часто.</p></div></content>
    </entry></feed>"""
POST = {"id": 1, "url": "/tea", "title": "Чай &amp; кофе", "content_html": "<p>Пей чай.<br>Часто.", "image": "/tea.jpg"}
POST |= {"date_published": "2021-03-04T06:00:00+01:00", "tags": "Напитки,Uncategorized", "summary": None}


def parse_entries(text):
    return parse_feed(text.encode(), "", URL).entries


@pytest.mark.parametrize(
    ("data", "content_type", "format"),
    [
        (RSS.encode("utf-8-sig"), "text/xml", "rss"),
        (RSS.encode("utf-16"), "", "rss"),
        (RSS.replace("?>", ' encoding="koi8-r"?>').encode("koi8-r"), "text/html", "rss"),
        (f"\n {RSS}".encode("cp1251"), "application/rss+xml; charset=windows-1251", "rss"),
        (RSS.replace("&amp;", "&").encode(), "", "rss"),
        (ATOM.encode(), "", "atom"),
        (json.dumps({"title": "The Daily", "items": [POST, 5]}, ensure_ascii=False).encode(), "", "json"),
    ],
)
def test_all_formats_and_encodings_parse_to_the_same_entry(data, content_type, format):
    feed = parse_feed(data, content_type, URL)
    [entry] = feed.entries
    assert (feed.format, feed.title, entry.name) == (format, "The Daily", "https://news.example/tea")
    assert entry.metadata.publisher == "news.example"
    assert entry.metadata.content == PageContent(
        title="Чай & кофе",
        text="Пей чай.\nЧасто.",
        summary=entry.metadata.content.summary,
        image_url="https://news.example/tea.jpg",
        publish_time=datetime(2021, 3, 4, 5, tzinfo=UTC),
        categories=("Напитки",),
    )


def test_entries_without_a_page_get_distinct_names():
    shared = [f"<title>Release {number}</title><link>/changes#v{number}</link>" for number in (1, 2)]
    entries = parse_entries(
        make_rss(*shared, "<guid>123</guid><title>A note</title>", "<guid>https://news.example/p</guid>")
    )
    assert [entry.has_page for entry in entries] == [False, False, False, True]
    assert len({entry.name for entry in entries}) == 4
    assert entries[1].metadata.anchor_url == "https://news.example/changes#v2"


def test_local_files_are_never_read(tmp_path):
    secret = tmp_path / "secret.xml"
    secret.write_text(make_rss("<title>secret</title>"))
    assert parse_feed(str(secret).encode(), "", URL) is None
    doctype = f'?><!DOCTYPE x [<!ENTITY leak SYSTEM "{secret.as_uri()}">]>'
    for text in (make_rss("<title>a &leak;</title>"), make_sitemap("https://news.example/&leak;")):
        assert "secret" not in repr(parse_entries(text.replace("?>", doctype)))


def test_sitemap_escapes_gzip_and_size_limit(monkeypatch):
    text = make_sitemap(
        " https://news.example/?a=1&b=2 ", "<![CDATA[https://news.example/?c&d]]>", "mailto:a@news.example"
    )
    assert [entry.name for entry in parse_entries(text)] == [
        "https://news.example/?a=1&b=2",
        "https://news.example/?c&d",
    ]
    assert parse_feed(gzip.compress(text.encode()), "", URL).entries == parse_entries(text)
    monkeypatch.setattr(feeds, "MAX_FEED_BYTES", 1_000)
    with pytest.raises(CrawlError, match="more than the limit"):
        parse_feed(gzip.compress(b" " * 1_001), "", URL)


def test_feed_discovery_prefers_the_main_feed():
    links = [
        ("application/json", "/wp-json/1"),
        ("application/rss+xml", "/comments/feed"),
        ("application/rss+xml", "all"),
    ]
    head = "".join(f'<link rel="alternate" type="{media_type}" href="{href}">' for media_type, href in links)
    assert parse_feed(f"<!-- <rss> --><html>{head}".encode(), "", URL) is None
    assert markup.find_feed_url(markup.parse_html(head), URL) == "https://news.example/blog/all"
    assert (
        markup.find_feed_url(markup.parse_html('<a href="/atom.xml">Follow</a>'), URL)
        == "https://news.example/atom.xml"
    )
