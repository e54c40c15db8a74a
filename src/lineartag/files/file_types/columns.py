"""The columns that several types of file share."""

from dataclasses import replace
from typing import Any

from lineartag.files.cells.values import Column, parse_id, parse_plain_ids, parse_text, parse_text_list
from lineartag.files.schema import ColumnSpec, NullPolicy
from lineartag.records import check_tag


def parse_tag(cell: Any, column: Column) -> str:
    return check_tag(parse_text(cell, column))


def parse_tag_list(cell: Any, column: Column) -> list[str]:
    return [check_tag(name) for name in parse_text_list(cell, column)]


ID = ColumnSpec(parse_id, is_text=True, is_id=True, parse_all=parse_plain_ids)
USER = replace(ID, aliases="userid customerid", fallback_aliases="uid customer memberid visitorid reviewerid username")
ITEM = replace(
    ID,
    aliases="itemid movie movieid book bookid productid pageid",
    fallback_aliases="iid product articleid contentid filmid gameid songid trackid videoid businessid isbn asin sku",
)
# In a file about items, the header "id" means the item's id.
ITEM_OR_ID = replace(ITEM, aliases=f"id {ITEM.aliases}")
TAG = ColumnSpec(
    parse_tag, "tagname", "tags keyword label genre category", is_text=True, null_policy=NullPolicy.LITERAL
)
TAG_LIST = ColumnSpec(parse_tag_list, is_text=True, is_list=True)
