"""Store a small site, with a version of each model, that every later release must open.

    ./run python tools/make_fixture.py NAME

Run it on the commit that is released. It writes tests/releases/NAME.zip, a backup, and NAME.json, which holds a list
from each model version, the replies of the read calls in tests/releases/replies.py, and the names of the commands and
client methods. Never regenerate a released fixture.
"""

import json
import random
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from lineartag.client import Client, Feedback, Item

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))

from releases.interface import describe_interface  # noqa: E402
from releases.replies import read_replies  # noqa: E402
from support import Stack  # noqa: E402

MODELS = ("lineartag", "lineartag-b", "adjusted", "pooled")
WORDS = {
    "baking": "dough yeast flour oven knead loaf crust sourdough",
    "sailing": "mast keel harbour tide anchor rudder regatta jib",
    "chess": "rook bishop gambit pawn endgame checkmate opening castling",
    "шитьё": "игла нитка ткань шов выкройка ножницы стежок напёрсток",
}


def write_import_files(directory: Path) -> None:
    rng = random.Random(0)
    pages = [
        {"id": f"{tag}-{index}", "text": " ".join(rng.choices(words.split(), k=12)), "tags": [tag] * (index < 10)}
        for tag, words in WORDS.items()
        for index in range(15)
    ]
    (directory / "pages.jsonl").write_text("\n".join(map(json.dumps, pages)))
    rows = ["user,item,rating,time"]
    for user in range(24):
        for index, page in enumerate(rng.sample(pages, 20)):
            rating = rng.randint(4, 5) if list(WORDS)[user % 4] in page["id"] else 2
            rows.append(f"user-{user},{page['id']},{rating},{10**9 + index}")
    (directory / "ratings.csv").write_text("\n".join(rows))
    (directory / "views.csv").write_text(
        "user,item,kind\nuser-2,chess-1,view\nuser-2,chess-1,view\nuser-3,chess-2,view"
    )


def write_through_api(client: Client) -> None:
    """Store one example of each thing that only the API writes."""
    client.block_tag("user-1", "chess")
    client.set_tag("user-1", "baking", 0.5)
    client.remove_tag("user-2", "sailing")
    client.set_interests("user-2", ["chess", "origami"])
    client.edit_wish_list("user-2", add=["baking-1"])
    client.report_shown("user-2", ["baking-2", "baking-3"], "list-1")
    event_time = datetime(2020, 1, 2, tzinfo=UTC)
    client.write_feedback(
        [
            Feedback(user_id="user-2", item_id="baking-2", kind="FEEDBACK_KIND_CLICK", event_id="e1", list_id="list-1"),
            Feedback(user_id="user-2", item_id="baking-4", kind="FEEDBACK_KIND_LIKE", event_time=event_time),
        ]
    )
    client.delete_feedback("user-2", next(client.list_feedback("user-2", kind="FEEDBACK_KIND_RATING")).item_id)

    attributes = {"price": 9.5, "author": "Ann", "in_stock": True, "sizes": ["S", "M"]}
    tags = [{"name": "bread"}, {"name": "pastry", "relevance": 0.5}, {"name": "typo"}]
    client.write_items([Item(id="hidden", title="Hidden", hidden=True, attributes=attributes, tags=tags)])
    client.write_items([Item(id="deleted", urls=["https://example.com/deleted"])])
    client.rate("user-3", "deleted", 3)
    client.delete_items(["deleted"])
    client.merge_tags(["bread"], "pastry")
    client.delete_tags(["typo"])
    client.confirm_tags("sailing-12", "sailing")

    client.rate("visitor", "chess-3", 4)
    client.merge_users("visitor", "user-3")
    client.rate("erased", "chess-3", 4)
    client.erase_user("erased")
    client.create_key("backend", "write", rate_limit=100)


def main(name: str) -> None:
    with tempfile.TemporaryDirectory() as temporary, Stack(directory := Path(temporary)).running() as stack:
        write_import_files(directory)
        stack.run("import", "pages", directory / "pages.jsonl", "--wait")
        stack.run("import", "ratings", directory / "ratings.csv")
        stack.run("import", "ratings", directory / "views.csv")
        write_through_api(stack.client)
        stack.wait_for_tagger()
        lists = {}
        for version, model in enumerate(MODELS, 1):
            stack.run("train", "--model", model, "--force", "--wait")
            items = stack.run_json("recommend", "user-0", "-n", 100)["items"]
            lists[version] = {item["id"]: round(item["score"], 5) for item in items}
        expected = {"lists": lists, "replies": read_replies(stack.client), "interface": describe_interface()}
        (TESTS / "releases" / f"{name}.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")
        stack.run("backup", backup := TESTS / "releases" / f"{name}.zip")
        backup.chmod(0o644)


if __name__ == "__main__":
    main(*sys.argv[1:])
