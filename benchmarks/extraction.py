"""Measures the reading of real pages and feeds. Nothing is fetched.

./run python benchmarks/extraction.py DIRECTORY, where DIRECTORY has html/ with its expected.json, and feeds/.
"""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import trafilatura

from lineartag.crawling import markup
from lineartag.crawling.content import PageContent
from lineartag.crawling.feeds import parse_feed
from lineartag.crawling.parsing import parse_page

SHINGLE_WORDS = 4
# What a wrong encoding leaves behind.
GARBLED = re.compile("\ufffd|Ã[\x80-\xbf]|â€|[ÐÑ][\x80-\xbf]|[à-ÿ]{5}")


def extract_content(data: bytes, url: str) -> PageContent:
    return parse_page(markup.parse_html(markup.decode_html(data, url=url)), url, None).content


def extract_with_defaults(data: bytes, url: str) -> str:
    actual = trafilatura.bare_extraction(data, url=url, with_metadata=True)
    return actual.text if actual else ""


READERS: dict[str, Callable[[bytes, str], str]] = {
    "LinearTag": lambda data, url: extract_content(data, url).text,
    "trafilatura's defaults": extract_with_defaults,
    "All the page's words": lambda data, url: markup.strip_markup(markup.decode_html(data, url=url)),
}


def count_shingles(text: str) -> Counter[tuple[str, ...]]:
    words = re.findall(r"\w+", text)
    return Counter(zip(*(words[start:] for start in range(SHINGLE_WORDS)), strict=False))


def compute_precision_and_recall(text: str, expected: str) -> tuple[float, float]:
    actual = count_shingles(text)
    expected_shingles = count_shingles(expected)
    shared = (actual & expected_shingles).total()
    return shared / max(actual.total(), 1), shared / expected_shingles.total()


def count_phrases(pages: list[dict[str, Any]], texts: list[str], kind: str) -> str:
    hits = [
        " ".join(phrase.split()) in " ".join(text.split())
        for page, text in zip(pages, texts, strict=True)
        for phrase in page.get(kind, ())
    ]
    return f"{sum(hits)} of {len(hits)}"


def measure_pages(directory: Path) -> None:
    pages = json.loads((directory / "expected.json").read_text(encoding="utf-8"))
    files = [((directory / page["file"]).read_bytes(), page["url"]) for page in pages]
    print("| Reader | Precision | Recall | F1 | Wanted phrases | Unwanted phrases | Garbled | CPU ms a page |")
    print("|---" * 8 + "|")
    for name, read in READERS.items():
        read(*files[0])  # Loads its tables.
        start_time = time.process_time()
        texts = [read(*file) for file in files]
        milliseconds = 1e3 * (time.process_time() - start_time) / len(files)
        pairs = [
            compute_precision_and_recall(t, page["text"])
            for page, t in zip(pages, texts, strict=True)
            if "text" in page
        ]
        precision, recall = map(fmean, zip(*pairs, strict=True))
        phrases = map(partial(count_phrases, pages, texts), ("must_contain", "must_not_contain"))
        scores = (f"{score:.3f}" for score in (precision, recall, 2 * precision * recall / (precision + recall)))
        garbled = sum(bool(GARBLED.search(text)) for text in texts)
        print(f"| {name} | {' | '.join([*scores, *phrases])} | {garbled} | {milliseconds:.0f} |")
    contents = [extract_content(*file) for file in files]
    filled = {name: sum(bool(getattr(content, name)) for content in contents) for name in PageContent.__struct_fields__}
    print(f"\nOf {len(pages)} pages, those with each field: {filled}\n")


def measure_feeds(directory: Path) -> None:
    print("| Feed | Format | Entries | With categories | With a time | With text | Garbled |")
    print("|---" * 7 + "|")
    for path in sorted(directory.iterdir()):
        feed = parse_feed(path.read_bytes(), "", f"https://feeds.example/{path.name}")
        posts = [entry.metadata.content for entry in feed.entries]
        counts = [sum(bool(getattr(post, name)) for post in posts) for name in ("categories", "publish_time", "text")]
        garbled = sum(bool(GARBLED.search(" ".join([post.title, post.text, *post.categories]))) for post in posts)
        print(f"| {path.name} | {feed.format} | {' | '.join(map(str, [len(posts), *counts, garbled]))} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    measure_pages(Path(sys.argv[1]) / "html")
    measure_feeds(Path(sys.argv[1]) / "feeds")
