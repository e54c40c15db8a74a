"""Read calls whose replies tools/make_fixture.py stores, and that a later release must reproduce."""

from google.protobuf.json_format import MessageToDict

USERS = ("user-1", "user-2", "user-3")
# The profile is recomputed, and is covered by the stored lists.
EXPORTED_FIELDS = ("user", "feedback", "deletedFeedback", "edits", "earlierEdits", "showings")


def read_replies(client):
    exports = {user: MessageToDict(client.export_user(user)) for user in USERS}
    return {
        "users": [user.id for user in client.list_users()],
        "exports": {user: {name: reply.get(name) for name in EXPORTED_FIELDS} for user, reply in exports.items()},
        "interests": list(client.get_profile("user-2").interests),
        "wish_list": [item.id for item in client.wish_list("user-2")],
        "hidden_item": MessageToDict(client.get_item("hidden")),
        "tags": [MessageToDict(tag) for tag in client.list_tags()],
        "reviews": [(review.item_id, review.tag.name) for review in client.list_reviewed_tags()],
    }
