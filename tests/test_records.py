from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lineartag.errors import InvalidInputError
from lineartag.records import Edit, EditAction, Feedback, Item, ItemTag, RatingScale, normalize_tag
from lineartag.records.pages import Page


@pytest.mark.parametrize(
    ("create_record", "message"),
    [
        (lambda: Feedback("", "i", 3), "user is empty"),
        (lambda: Feedback("u", "i" * 256, 3), "longer than 255"),
        (lambda: Feedback("u\x00", "i", 3), "control character"),
        (lambda: Feedback(" u", "i", 3), "white space"),
        (lambda: Feedback("u", "i", float("nan")), "must be a number"),
        (lambda: Feedback("u", "i", 3, time=datetime.now(UTC) + timedelta(days=2)), "in the future"),
        (lambda: RatingScale(1, 5).check_feedback(Feedback("u", "i", 6)), "outside the scale, 1 to 5"),
        (lambda: Item("i", title="a\x00"), "not text"),
        (lambda: Item("i", urls=["javascript:alert(1)"]), "not an http or https URL"),
        (lambda: Item("i", language="plain English"), "such as en"),
        (lambda: Item("i", attributes={"size": {"nested": 1}}), "attribute 'size'"),
        (lambda: Item("i", attributes={"size": float("inf")}), "attribute 'size'"),
        (lambda: ItemTag("  "), "tag is empty"),
        (lambda: ItemTag("drama", 1.5), "from 0 to 1"),
        (lambda: Page.from_fields("text"), "id or a URL"),
        (lambda: Page.from_fields(" ", "id"), "title or a text"),
        (lambda: Page.from_fields("x" * 2_000_001, "id"), "limit is 2,000,000"),
        (lambda: Edit("drama", EditAction.SET), "from -1 to 1"),
        (lambda: Edit("drama", EditAction.SET, float("nan")), "from -1 to 1"),
    ],
)
def test_invalid_record_error_names_the_cause(create_record, message):
    with pytest.raises(InvalidInputError, match=message):
        create_record()


def test_normalize_tag_ignores_case_and_spacing_but_not_symbols():
    assert normalize_tag(" Fast  FOOD") == normalize_tag("fast food")
    assert normalize_tag("Еда") == normalize_tag("еда")
    assert normalize_tag("C++") != normalize_tag("C#")


@given(st.text(st.characters(max_codepoint=0x4FF), max_size=20))
def test_display_name_normalizes_to_the_same_tag(name):
    assert normalize_tag(" ".join(name.split())) == normalize_tag(name)


def test_page_id_defaults_to_its_url_or_the_url_digest():
    assert Page.from_fields("text", url="https://example.org/a").item.id == "https://example.org/a"
    long_ids = {Page.from_fields("text", url=f"https://example.org/{'a' * 500}{end}").item.id for end in "12"}
    assert [len(item_id) for item_id in long_ids] == [64, 64]
