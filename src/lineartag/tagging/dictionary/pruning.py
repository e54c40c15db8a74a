"""Pruning the tags and interests that are too rare or too common for the dictionary."""

from collections import Counter
from collections.abc import Callable, Sequence

from lineartag.records import normalize_tag
from lineartag.tagging.dictionary.usage import DictionaryStatus, EntryCounts, Usage
from lineartag.tagging.dictionary.variants import MIN_USERS, SharedInterest
from lineartag.tagging.training import build_phrase_tagger
from lineartag.tagging.types import Document

MAX_TAGS = 5_000  # Besides those that an operator adds.
MIN_PAGES_FOR_RARE = 100  # A tag on one page is too rare only among at least this many tagged pages.
MIN_TOTAL_FOR_COMMON = 20  # Among fewer pages or users, nothing is too common.
MIN_USER_SHARE = 0.0005
MAX_USER_SHARE = 0.5
MAX_TAGGED_PAGE_SHARE = 0.8
MAX_MATCHED_PAGE_SHARE = 0.5


def build_entries(
    usage: Usage, interests: Sequence[SharedInterest], read_sample: Callable[[], Sequence[Document]]
) -> list[EntryCounts]:
    """Return the counts and the status of each tag of a page and of each shared interest.

    Args:
        read_sample: Returns pages on which to measure how common a phrase is. It is called only if needed.
    """
    user_counts = Counter({interest.tag.key: interest.user_count for interest in interests if interest.tag})
    tags = [tag for tag in usage.tags if tag.page_count or tag.key in user_counts]
    entries = [EntryCounts(tag.name, tag.normal_name, tag.key, tag.page_count, user_counts[tag.key]) for tag in tags]
    entries += [EntryCounts(name, normalize_tag(name), None, 0, count) for name, tag, count, _ in interests if not tag]
    for entry in entries:
        entry.status = _classify_entry(entry, usage)
    kept = [entry for entry in entries if entry.status is DictionaryStatus.KEPT]
    kept.sort(key=lambda entry: (-max(entry.page_count, entry.user_count), entry.tag_key is None, entry.normal_name))
    for entry in kept[MAX_TAGS:]:
        entry.status = DictionaryStatus.OVER_LIMIT
    # An interest can be a common word, such as the film "It".
    without_pages = [entry for entry in kept[:MAX_TAGS] if not entry.page_count]
    if without_pages:
        pages = read_sample()
        matches = build_phrase_tagger([[entry.name] for entry in without_pages]).predict_tags(pages)
        for index, page_count in Counter(match.tag for page in matches for match in page).items():
            if _is_too_common(page_count, len(pages), MAX_MATCHED_PAGE_SHARE):
                without_pages[index].status = DictionaryStatus.TOO_COMMON
    return entries


def _classify_entry(entry: EntryCounts, usage: Usage) -> DictionaryStatus:
    if _is_too_common(entry.page_count, usage.tagged_page_count, MAX_TAGGED_PAGE_SHARE):
        return DictionaryStatus.TOO_COMMON
    if entry.page_count >= (2 if usage.tagged_page_count >= MIN_PAGES_FOR_RARE else 1):
        return DictionaryStatus.KEPT
    if _is_too_common(entry.user_count, usage.user_count, MAX_USER_SHARE):
        return DictionaryStatus.TOO_COMMON
    is_rare = entry.user_count < max(MIN_USERS, MIN_USER_SHARE * usage.user_count)
    return DictionaryStatus.TOO_RARE if is_rare else DictionaryStatus.KEPT


def _is_too_common(count: int, total: int, max_share: float) -> bool:
    return total >= MIN_TOTAL_FOR_COMMON and count > max_share * total
