"""CLI commands, run in process, since a subprocess for each would take a minute in total."""

import json

import pytest
from click.testing import CliRunner

from lineartag.cli import main

from .helpers import get_ids, make_item


@pytest.fixture
def run(films, monkeypatch):
    monkeypatch.setenv("LINEARTAG_HOME", str(films.home))

    def run_command(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return run_command


def parse_item_ids(output):
    return [item["id"] for item in json.loads(output)["items"]]


def test_list_commands(run, client, fan):
    assert parse_item_ids(run("similar", "alien", "--json")) == get_ids(client.similar("alien"))
    assert parse_item_ids(run("browse", "newest", "-n", 3, "--json")) == get_ids(client.browse("newest", 3))
    assert "Aliens (1986)" in run("search", "alien", "1986")
    filtered = client.recommend(fan, filter={"all_tags": ["war"], "no_tags": ["drama"]})
    assert parse_item_ids(run("recommend", fan, "--tag", "war", "--no-tag", "drama", "--json")) == get_ids(filtered)
    assert "19 items come before it" in run("explain", fan, get_ids(client.recommend(fan, 20))[-1])


def test_where_option_parses_conditions(run, client):
    client.write_items(
        [make_item("old", "dated", attributes={"year": 1950}), make_item("new", "dated", attributes={"year": 2020})]
    )
    for condition, expected in {"year>=2000": ["new"], "year = 1950": ["old"], "year!=1950": ["new"]}.items():
        assert parse_item_ids(run("search", "dated", "--where", condition, "--json")) == expected
    assert "is not like" in run("search", "dated", "--where", "year>2000", status=2)


def test_profile_commands(run, films, client, fan):
    before = films.wait_for_weights(fan)
    assert "western +" in run("profile", "set", fan, "western", 1, "--preview")
    run("profile", "move", fan, "western", "--before", next(iter(before)))
    assert next(iter(films.wait_for_weights(fan))) == "western"
    run("profile", "reset", fan, "--all")
    assert films.wait_for_weights(fan) == before
    run("profile", "undo", fan)
    run("profile", "visible-only", fan, "on")
    assert "'kites'" in run("profile", "interests", fan, "war", "kites")
    profile = client.get_profile(fan)
    assert profile.visible_only
    assert profile.interests == ["war", "kites"]
    assert "western" in run("profile", "show", fan)
    assert len(run("profile", "suggest", fan, "-n", 3).splitlines()) == 3


def test_user_commands(run):
    run("rate", "typist-1", "alien", 4)
    assert "Aliens" in run("user", "wishes", "typist-1", "--add", "aliens")
    assert "Unknown user" in run("user", "merge", "typist-9", "typist-2", status=1)
    run("user", "merge", "typist-1", "typist-2")
    assert run("user", "list", "typist").split() == ["typist-2"]
    assert len(json.loads(run("user", "export", "typist-2"))["feedback"]) == 2
    assert len(run("user", "feedback", "typist-2").splitlines()) == 2
    assert ["Erased" in run("user", "erase", "typist-2") for _ in range(2)] == [True, False]


def test_item_and_tag_commands(run, client):
    client.write_items([make_item("typed", "colour", "hue")])
    run("tag", "rename", "colour", "color")
    run("tag", "merge", "hue", "--into", "color")
    run("tag", "synonyms", "color", "--add", "tint", "--remove", "hue")
    assert json.loads(run("tag", "list", "tint", "--json"))["tags"][0]["synonyms"] == ["colour", "tint"]
    run("item", "hide", "typed")
    assert (get_ids(client.search("color")), "typed" in run("item", "list", "--tag", "color")) == ([], True)
    run("item", "unhide", "typed")
    assert get_ids(client.search("color")) == ["typed"]
    run("tag", "delete", "color")
    assert list(client.get_item("typed").tags) == []
    assert "Deleted 1" in run("item", "delete", "typed")
    for command in ("hide", "delete"):
        assert "Unknown item" in run("item", command, "typed", status=1)


def test_output_has_no_terminal_control_characters(run, client):
    client.write_items([make_item("sly", title="Sly \x1b[2J title")])
    assert "\x1b" not in run("search", "sly") + run("item", "show", "sly")
