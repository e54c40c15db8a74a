import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawling.websites import make_article, make_canonical_link, make_text
from lineartag.crawling import markup
from lineartag.crawling.content import FeedEntryMetadata, PageContent, Upload
from lineartag.crawling.fingerprints import (
    NEAR_DUPLICATE_SIMILARITY,
    compute_band_keys,
    compute_signature,
    estimate_similarity,
)
from lineartag.crawling.outcomes import CrawlError
from lineartag.crawling.parsing import parse_page, parse_upload
from lineartag.records.pages import Page

URL = "https://news.example/story"
RUSSIAN = "Зимой река замерзает, и рыбаки выходят на лёд ещё до рассвета, чтобы занять лучшие места у моста. " * 4


def parse_markup(html, entry=None):
    return parse_page(markup.parse_html(html), URL, entry)


@pytest.mark.parametrize(
    ("encoding", "head", "content_type"),
    [
        ("utf-8", "", ""),
        ("utf-16", "", ""),
        ("cp1251", "", ""),
        ("koi8-r", '<meta charset="koi8-r">', ""),
        ("cp866", '<meta charset="utf-8">', "text/html; charset=ibm866"),
    ],
)
def test_all_encodings_parse_to_the_same_page(encoding, head, content_type):
    html = make_article("Зимняя рыбалка", RUSSIAN, head).replace("<html>", '<html lang="en-US">')
    page = parse_upload(Upload(html=html.encode(encoding), content_type=content_type)).content
    assert (page.title, page.language) == ("Зимняя рыбалка", "ru")
    assert page.text.removeprefix(page.title).strip() == RUSSIAN.strip()


@pytest.mark.parametrize(
    ("html", "expected_reason"),
    [
        ("<title>Attention Required! | Cloudflare</title><p>Sorry, you have been blocked", "robots"),
        ("<title>news.example</title><p>Verifying you are human. This may take a few seconds.", "robots"),
        (make_article("Page not found – The Daily", make_text(1, 8)), "does not exist"),
        (make_article("404", "Sorry about that."), "does not exist"),
        (make_article("Страница не найдена", "Вернитесь на главную."), "does not exist"),
        ("<title>502 Bad Gateway</title><center><h1>502 Bad Gateway</h1></center><hr>nginx", "error page"),
        ("<title>Access Denied</title>You don't have permission.", "denied"),
        ("<title>The Club</title><p>Welcome back</p><form><input name=u><input type=password></form>", "login"),
        (make_article("Sign in to The Daily", make_text(2, 8)), "login"),
        ("<title>App</title><noscript>You need to enable JavaScript to run this app.</noscript><div></div>", "JavaScr"),
    ],
)
def test_soft_errors_are_detected(html, expected_reason):
    with pytest.raises(CrawlError, match=expected_reason):
        parse_markup(html)


@pytest.mark.parametrize(
    "html",
    [
        make_article("How to fix 404 Not Found", "Check the path first."),
        make_article("Error: cannot find module express after upgrading", make_text(3, 8)),
        make_article("Error: cannot find module express after upgrading", "It worked until yesterday. What changed?"),
        make_article("Access denied", make_text(4, 40)),
        make_article("Back on Monday", "We are closed.").replace("<nav>", "<nav><input type=password>"),
    ],
)
def test_articles_about_errors_are_not_soft_errors(html):
    assert parse_markup(html).content.text


def test_canonical_link_must_be_in_the_head_and_on_the_same_site():
    def get_canonical_url(link):
        return parse_markup(make_article("Story", head=link)).canonical_url

    assert get_canonical_url(make_canonical_link("//www.news.example/s?utm_source=x")) == "https://www.news.example/s"
    assert (
        get_canonical_url(make_canonical_link("https://other.example/s"))
        == get_canonical_url(make_canonical_link("/"))
        == ""
    )
    assert parse_markup(make_article("Story", make_text(5) + make_canonical_link("/planted"))).canonical_url == ""


def test_only_a_same_site_feed_overrides_the_text():
    entry = PageContent(title="Feed's", text=make_text(6, 60), image_url=f"{URL}.png", categories=("Rivers",))
    html = make_article("Page's", head='<meta property="article:section" content="rivers, Boats">')
    own, foreign = (
        parse_markup(html, FeedEntryMetadata(entry, site, True)) for site in ("news.example", "other.example")
    )
    assert (own.content.text, foreign.content.text) == (entry.text, parse_markup(html).content.text)
    for page in (own.content, foreign.content):
        assert (page.title, page.image_url, page.categories) == ("Page's", entry.image_url, ("rivers", "Boats"))


FRAGMENTS = [
    "<title>",
    "</title>",
    "<p>",
    "<h1>",
    "word ",
    "\x00",
    "&#0;",
    "&#xD800;",
    "\x0b",
    "<meta name=description",
]
FRAGMENTS += [' content="', '">', "<base href=//[>", "<html lang=x_->", "<meta property=og:image content=", "<!--", "é"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=25))
def test_arbitrary_markup_yields_a_valid_page_or_a_crawl_error(fragments):
    try:
        page = parse_markup("".join(fragments)).content
    except CrawlError:
        return
    Page.from_fields(
        page.text, "id", title=page.title, summary=page.summary, image_url=page.image_url, language=page.language
    )


@settings(max_examples=30)
@given(st.integers())
def test_signatures_match_only_near_duplicates(seed):
    words = make_text(seed, 40).split()
    original = compute_signature(" ".join(words))
    for position in random.Random(seed).sample(range(len(words)), 4):
        words[position] = "edited"
    edited = compute_signature(" ".join(words).upper())
    different = compute_signature(make_text(f"not {seed}", 40))
    assert estimate_similarity(original, edited) >= NEAR_DUPLICATE_SIMILARITY
    assert set(compute_band_keys(original)) & set(compute_band_keys(edited))
    assert estimate_similarity(original, different) < 0.2
    assert estimate_similarity(compute_signature("Too short"), compute_signature("Too short")) == 0


def test_site_heading_is_not_extracted_as_the_title():
    html = f'<title>Ice fishing at dawn - The Daily</title><a href="/"><h1>The Daily</h1></a><p>{make_text(7)}</p>'
    assert parse_markup(html).content.title == "Ice fishing at dawn"
