"""The manual's links resolve, and its schema page is complete."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_prose(path):
    return re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings of `path`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(path), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve():
    broken_links = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]*)\)", read_prose(page)):
            relative_path, _, anchor = link.partition("#")
            target = page.parent / relative_path if relative_path else page
            if not link or not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append((page.name, link))
    assert broken_links == []


def test_schema_page_lists_every_table_and_view(store):
    rows = re.findall(r"^\| (`.+?) \|", read_prose(ROOT / "docs/reference/schema.md"), flags=re.MULTILINE)
    documented_names = re.findall(r"`(\w+)`", " ".join(rows))
    with store.database.connection() as connection:
        tables = connection.execute("select table_name from information_schema.tables where table_schema = 'public'")
        assert sorted(documented_names) == sorted(name for (name,) in tables)
