"""The demo's output, and the commands for status, editing, import and export."""

import csv
import io
import json

import pytest
from click.testing import CliRunner

from lineartag.cli import main
from support import Stack


def invoke_command(stack, *arguments, status=0):
    """Run a command in this process, which is faster than `Stack.run`."""
    result = CliRunner().invoke(main, list(map(str, arguments)), env=stack.environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_demo_prints_explained_list_and_discloses_simulation(demo):
    assert "simulated" in demo.startup_output
    assert "sci-fi +" in demo.startup_output
    items = demo.run_json("recommend", "demo", "-n", 5)["items"]
    assert [("sci-fi" in item["tags"], item["reasons"][0]["kind"]) for item in items] == [(True, "tag")] * 5
    for item in items:
        assert item["score"] == pytest.approx(sum(reason["contribution"] for reason in item["reasons"]))


def test_status_health_and_logs(demo):
    status = demo.run_json("status")
    assert status["ready"] is True
    assert status["grpc"] == demo.client.address
    assert status["counts"]["items"] == len(list(demo.client.list_items(include_hidden=True))) >= 311
    assert {"postgres", "redis", "recommender", "trainer", "tagger"} <= status["processes"].keys()
    for service in ("recommender", "tagger"):
        invoke_command(demo, "health", service)
    assert "recommender      | INFO Listening on 127.0.0.1" in invoke_command(demo, "logs", "-n", 10_000).stdout


def test_rate_and_edit_profile(demo):
    invoke_command(demo, "rate", "newcomer", "alien", 5)
    invoke_command(demo, "profile", "set", "newcomer", "western", -0.5)
    invoke_command(demo, "profile", "block", "newcomer", "horror")
    invoke_command(demo, "profile", "remove", "newcomer", "space")
    profile = json.loads(invoke_command(demo, "profile", "show", "newcomer", "--json").stdout)
    assert (profile["tags"][-1]["name"], profile["tags"][-1]["weight"]) == ("western", -0.5)
    assert (profile["blocked"], profile["removed"], profile["seen_count"]) == (["horror"], ["space"], 1)
    assert "outside the scale" in invoke_command(demo, "rate", "newcomer", "alien", 9, status=1).stderr
    assert "from -1 to 1" in invoke_command(demo, "profile", "set", "newcomer", "western", 2, status=1).stderr
    assert "utf-8" in demo.run("recommend", "\udcff", status=1).stderr
    assert "Alien (1979)" in invoke_command(demo, "item", "show", "alien").stdout


def test_invalid_file_changes_nothing(demo, tmp_path):
    path = tmp_path / "invalid.csv"
    path.write_text("user,item,rating\n" + "importer,new-item,4\n" * 50 + "bob,alien,eleven\n")
    assert "line 52" in invoke_command(demo, "import", "ratings", path, status=1).stderr
    assert list(demo.client.list_users("importer")) == []
    assert "new-item" not in invoke_command(demo, "export", "items").stdout


def test_export_round_trips_through_import(new_servers, tmp_path):
    stack = Stack(tmp_path / "home", **new_servers())
    path = tmp_path / "file.csv"
    contents = {
        "items": "item,title\n007,Goldfinger\n7,Seven\n",
        "tags": "item,tag\n007,spies\n7,crime\n",
        "ratings": "user,item,rating,timestamp\n=1+1,007,4.5,1706659200\nann,7,2,\n",
    }
    for kind, content in contents.items():
        path.write_text(content)
        invoke_command(stack, "import", kind, path)
    exported = invoke_command(stack, "export", "ratings").stdout
    rows = [row[:3] for row in csv.reader(io.StringIO(exported))]
    assert rows == [["user", "item", "rating"], ["'=1+1", "007", "4.5"], ["ann", "7", "2.0"]]
    path.write_text(exported)
    invoke_command(stack, "import", "ratings", path)
    assert invoke_command(stack, "export", "ratings").stdout == exported
    assert "007,spies,1.0,applied" in invoke_command(stack, "export", "tags").stdout


@pytest.mark.parametrize("command", [["recommend", "u"], ["train"], ["export", "ratings"]])
def test_command_without_stack_suggests_up(tmp_path, command):
    assert "lineartag up" in invoke_command(Stack(tmp_path), *command, status=1).stderr
