"""`pages add` and `crawl --from` decode text with the specified encoding, and never guess one."""

import pytest
from click.testing import CliRunner

from lineartag.cli import main
from lineartag.client import Client
from lineartag.crawling.markup import decode_html

TEXT = "https://a.example/чай"


@pytest.fixture
def submissions(monkeypatch):
    """The URLs and documents that the commands pass to the client."""
    submitted = []
    for method in ("submit_urls", "submit_documents"):
        monkeypatch.setattr(Client, method, lambda client, values: submitted.extend(values) or [])
    return submitted


def run_command(*arguments):
    environment = {"LINEARTAG_ADDRESS": "127.0.0.1:0"}
    return CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)


@pytest.mark.parametrize("command", [("pages", "add"), ("crawl", "--from")])
def test_text_is_utf8_unless_an_option_or_a_bom_overrides_it(tmp_path, submissions, command):
    path = tmp_path / "a.txt"
    path.write_text(TEXT, "cp1251")
    result = run_command(*command, path)
    assert (result.exit_code, submissions) == (1, [])
    assert "a.txt: line 1: this is not UTF-8 text" in result.stderr
    run_command(*command, path, "--encoding", "cp1251")
    path.write_text(TEXT, "utf-16")
    run_command(*command, path)
    assert [getattr(value, "text", value) for value in submissions] == [TEXT, TEXT]


def test_encoding_option_overrides_the_html_charset(tmp_path, submissions):
    markup = '<meta charset="latin-1"><p>чай</p>'
    (tmp_path / "a.html").write_text(markup, "koi8-r")
    run_command("pages", "add", tmp_path / "a.html", "--encoding", "koi8-r")
    (document,) = submissions
    assert decode_html(document.html, document.content_type) == markup
