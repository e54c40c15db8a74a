"""Finding the tags and interests that are spellings of one name."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lineartag.tagging.dictionary.usage import InterestUsage, TagUsage, Usage
from lineartag.tagging.text.spelling import compute_spelling_key

# An interest of fewer users is private, and must not become a tag or a synonym that everyone sees.
MIN_USERS = 3


class Merge(NamedTuple):
    sources: list[TagUsage]
    target: TagUsage


class SharedInterest(NamedTuple):
    name: str  # The most frequent spelling.
    tag: TagUsage | None
    user_count: int
    new_spellings: list[InterestUsage]  # Those that are not yet the name or a synonym of a tag.


class SpellingIndex:
    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._tags_by_name = {name: tag for tag in usage.tags for name in (tag.normal_name, *tag.synonyms)}
        groups: defaultdict[str, dict[int, TagUsage]] = defaultdict(dict)
        for name, tag in self._tags_by_name.items():
            if name not in usage.merge_exclusions:
                groups[compute_spelling_key(name)][tag.key] = tag
        # The first tag of each list is the merge target.
        self._tags_by_spelling = {
            spelling: sorted(tags.values(), key=lambda tag: (_is_mergeable(tag, spelling), -tag.item_count, tag.key))
            for spelling, tags in groups.items()
        }

    def find_merges(self) -> Iterator[Merge]:
        """Yield merges that have no tag in common. The next update finds any that this leaves out."""
        merged_keys: set[int] = set()
        for spelling, (target, *others) in self._tags_by_spelling.items():
            sources = [tag for tag in others if _is_mergeable(tag, spelling)]
            keys = [tag.key for tag in (target, *sources)]
            if sources and merged_keys.isdisjoint(keys):
                merged_keys.update(keys)
                yield Merge(sources, target)

    def find_shared_interests(
        self, count_users: Callable[[Sequence[Sequence[str]]], list[int]]
    ) -> list[SharedInterest]:
        """Return the interests of at least MIN_USERS users, except those whose tag or synonym an operator deleted.

        Args:
            count_users: Returns the number of distinct users for each group of normal names.
        """
        excluded_spellings = set(map(compute_spelling_key, self._usage.merge_exclusions))
        groups: defaultdict[int | str, list[InterestUsage]] = defaultdict(list)  # By tag key, or else by spelling key.
        for interest in self._usage.interests:
            spelling = compute_spelling_key(interest.normal_name)
            if interest.normal_name in self._tags_by_name:
                groups[self._tags_by_name[interest.normal_name].key].append(interest)
            elif spelling in self._tags_by_spelling and interest.normal_name not in self._usage.merge_exclusions:
                groups[self._tags_by_spelling[spelling][0].key].append(interest)
            elif spelling not in excluded_spellings:
                groups[spelling].append(interest)
        keys = [key for key, group in groups.items() if sum(interest.user_count for interest in group) >= MIN_USERS]
        user_counts = count_users([[interest.normal_name for interest in groups[key]] for key in keys])
        tags: dict[int | str, TagUsage] = {tag.key: tag for tag in self._usage.tags}
        shared = []
        for key, user_count in zip(keys, user_counts, strict=True):
            if user_count >= MIN_USERS:
                new_spellings = [interest for interest in groups[key] if interest.normal_name not in self._tags_by_name]
                shared.append(SharedInterest(groups[key][0].name, tags.get(key), user_count, new_spellings))
        return shared


def _is_mergeable(tag: TagUsage, spelling: str) -> bool:
    """Only tags of pages are merged automatically, and only by the spelling of their name, not of a synonym."""
    return bool(tag.page_count) and not tag.is_pinned and compute_spelling_key(tag.normal_name) == spelling
