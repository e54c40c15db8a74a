"""Control characters in untrusted text are escaped in all output, and escaped JSON parses to the same value."""

import json
import os
import pty
import subprocess
import sys
import unicodedata
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lineartag.client import Item, ItemTag
from lineartag.runtime.terminal import escape_controls
from support import Stack

CONTROLS = "\x1b\x7f\x85\x9b\x9d\u061c\u200f\u2028\u202e\u2066"
TITLE = f"Zürich {CONTROLS}2J 👩\u200d🚀"
TAG = "right\u202eto left"


def find_controls(text):
    return [character for character in text if character in CONTROLS]


@pytest.fixture(scope="module")
def hostile(locked):
    """The `locked` stack, with an item whose text has control characters."""
    locked.client.write_items([Item(id="hostile", title=TITLE, summary=TITLE, tags=[ItemTag(name=TAG)])])
    yield locked
    locked.client.delete_items(["hostile"])
    locked.client.delete_tags([TAG])


@given(st.text())
def test_escaped_json_has_the_same_value_and_no_controls(text):
    escaped = escape_controls(json.dumps({text: [text]}, ensure_ascii=False, indent=2))
    assert json.loads(escaped) == {text: [text]}
    assert {character for character in escaped if unicodedata.category(character) == "Cc"} == {"\n"}


@pytest.mark.parametrize("command", [("item", "show", "hostile"), ("search", "zürich"), ("tag", "list")])
def test_commands_print_no_controls(hostile, command):
    for options in ((), ("--json",)):
        output = hostile.run(*command, *options).stdout
        assert "Zürich" in output or "to left" in output
        assert find_controls(output) == []


def test_json_output_keeps_the_text(hostile):
    item = hostile.run_json("item", "show", "hostile")
    assert (item["title"], item["tags"][0]["name"]) == (TITLE, TAG)


def test_json_export_to_standard_output_is_escaped_and_keeps_the_text(hostile):
    output = hostile.run("export", "items", "--json").stdout
    assert find_controls(output) == []
    assert TITLE in [json.loads(line).get("title") for line in output.splitlines()]


def test_csv_export_is_escaped_on_a_terminal_and_exact_in_a_pipe(hostile):
    assert TITLE in hostile.run("export", "items").stdout
    primary_fd, terminal_fd = pty.openpty()
    output = b""
    with subprocess.Popen(hostile.build_command("export", "items"), env=hostile.environment, stdout=terminal_fd):
        os.close(terminal_fd)
        with suppress(OSError):  # Linux reports the end of a terminal's output as EIO.
            while chunk := os.read(primary_fd, 4096):
                output += chunk
    os.close(primary_fd)
    assert "Zürich" in output.decode()
    assert find_controls(output.decode()) == []


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_log_has_no_controls(log_format):
    program = f"from lineartag.runtime.logs import *; configure_logging({log_format!r}); log.info('%s', {TITLE!r})"
    line = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert find_controls(line) == []
    assert "Zürich" in line if log_format == "text" else json.loads(line)["message"] == TITLE


def test_logs_command_escapes_unescaped_log_file(tmp_path):
    (tmp_path / "lineartag.log").write_text(json.dumps({"message": TITLE}, ensure_ascii=False) + "\n")
    output = Stack(tmp_path).run("logs").stdout
    assert find_controls(output) == []
    assert json.loads(output) == {"message": TITLE}
