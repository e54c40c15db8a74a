"""Builders of request messages, and accessors of replies."""

from lineartag.client import Item, ItemTag, ProfileEdit


def make_item(item_id, *tags, **fields):
    return Item(id=item_id, tags=[ItemTag(name=tag) for tag in tags], **fields)


def make_edit(tag, action="set", weight=None, **neighbours):
    return ProfileEdit(tag=tag, action=f"EDIT_ACTION_{action.upper()}", weight=weight, **neighbours)


def get_ids(reply):
    return [row.item.id for row in reply.recommendations]


def get_scores(reply):
    return {row.item.id: row.score for row in reply.recommendations}


def get_tag_sets(reply):
    return [{tag.name for tag in row.item.tags} for row in reply.recommendations]


def count_with_tag(reply, tag):
    return sum(tag in tags for tags in get_tag_sets(reply))


def get_names(tags):
    return [tag.name for tag in tags]
