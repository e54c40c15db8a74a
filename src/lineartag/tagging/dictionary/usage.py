"""The counts that the dictionary is built from, and its resulting entries."""

from enum import StrEnum
from typing import NamedTuple

import msgspec


class DictionaryStatus(StrEnum):
    KEPT = "kept"
    EXCLUDED = "excluded"
    TOO_RARE = "too_rare"
    TOO_COMMON = "too_common"
    OVER_LIMIT = "over_limit"


class TagUsage(NamedTuple):
    key: int
    name: str
    normal_name: str
    synonyms: list[str]  # Normal names.
    page_count: int
    item_count: int
    is_pinned: bool  # An operator has listed, excluded or renamed it, or has named a topic with it.


class InterestUsage(NamedTuple):
    name: str
    normal_name: str
    user_count: int


class Usage(NamedTuple):
    tags: list[TagUsage]
    interests: list[InterestUsage]
    merge_exclusions: set[str]  # The normal names of removed synonyms and of deleted tags.
    tagged_page_count: int
    user_count: int


class EntryCounts(msgspec.Struct, rename={"page_count": "pages", "user_count": "users"}):
    """A row of the table `dictionary_counts`. `tag_key` is None for an interest that is not a tag."""

    name: str
    normal_name: str
    tag_key: int | None
    page_count: int
    user_count: int
    status: DictionaryStatus = DictionaryStatus.KEPT
