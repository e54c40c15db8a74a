"""Commands, each as a whole process, and Celery tasks from their sending to their result."""

import shlex
import time
from collections.abc import Iterator
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from celery import Celery

from benchmarks.serving.site import CRAWLED_HOST, Site, run_command, time_command
from benchmarks.table import Line
from crawling.websites import Website, make_article, make_rss, make_text
from lineartag import sample
from lineartag.cli import main
from lineartag.client import Page
from lineartag.files.writing import write_csv
from lineartag.runtime.settings import load_settings

PAGES = 200
# In this order, since many undo or need the one before.
SCRIPT = """
    recommend {user}; similar {item}; browse popular; search {tag}; explain {user} {item}; predict {user} {item};
    rate {user} {item} 4; unrate {user} {item}; profile show {user}; profile suggest {user}; profile set {user} {tag} 1;
    profile move {user} {other_tag} --after {tag}; profile remove {user} {tag}; profile block {user} {tag};
    profile undo {user}; profile reset {user} --all; profile visible-only {user} off; profile interests guest {tag};
    user list; user feedback {user}; user wishes {user}; user export {user}; user merge guest member; user erase member;
    import dictionary dictionary.txt; import interests interests.csv; import pages pages.csv --wait;
    item list; item show {item}; item hide {item}; item unhide {item};
    tag list; tag create one two; tag rename one three; tag synonyms three; tag merge two --into three;
    tag delete three; crawl {web}/story --wait; feeds add {web}/feed --wait; feeds poll --wait; feeds list;
    feeds delete {web}/feed; pages add draft.txt --id draft --wait; pages show draft; pages list;
    tagger train --wait; tagger status;
    tagger show draft; tagger suggest draft.txt; tagger review; tagger confirm draft river; tagger reject draft river;
    tagger withdraw draft river; tagger retag --all --wait; tagger dictionary list; tagger dictionary add stone;
    tagger dictionary exclude stone; tagger dictionary reset stone; tagger topics find -n 5; tagger topics list;
    tagger topics name {topic} scenery; tagger topics unname {topic}; item delete draft;
    keys create timed --scope read; keys list; keys revoke {key}; token {user}; link; url redis; health recommender;
    status; metrics; versions; logs; set-aside list; set-aside replay; job list
"""
EXPORTS = ("ratings", "items", "tags", "pages", "interests", "dictionary", "lists")
# By other rows; or, for `evaluate`, by the benchmarks of accuracy. A MovieLens release is read as other files are.
TIMED_ELSEWHERE = ("up", "down", "train", "rollback", "backup", "restore", "export", "evaluate")
# These need a running job, or would change the site.
NOT_TIMED = ("job cancel", "rating-scale")
TIMED_ELSEWHERE += tuple(f"import {what}" for what in ("items", "tags", "ratings", "movielens"))


def measure_commands(site: Site) -> Iterator[Line]:
    lines = [" ".join(line.split()) for line in SCRIPT.split(";")]
    for name in _list_command_names(main):
        assert name.startswith(TIMED_ELSEWHERE + NOT_TIMED) or any(line.startswith(name) for line in lines), name
    tag, other_tag = site.rng.sample(site.tags, 2)
    values = {"user": site.pick_user(), "item": site.pick_item(), "tag": tag, "other_tag": other_tag}
    values["key"] = site.client.create_key("revoked", "read").key.id
    with TemporaryDirectory() as directory, chdir(directory), closing(Website(CRAWLED_HOST)) as web:
        values["web"] = web.origin
        web.add_route("/story", make_article("A story"))
        web.add_route("/feed", make_rss(f"<link>{web.add_route('/entry', make_article('An entry'))}</link>"))
        Path("dictionary.txt").write_text("river\nharbour\n")
        Path("draft.txt").write_text(make_text("draft"))
        Path("interests.csv").write_text("user,interest\n" + "".join(f"fan-{n},river\n" for n in range(PAGES)))
        rows = ((film.id, film.description, list(film.tags) * (n % 2)) for n, film in enumerate(sample.films()))
        with Path("pages.csv").open("w") as file:
            write_csv(file, ("id", "text", "tags"), rows)
        for line in lines:
            if "{topic}" in line and "topic" not in values:
                values["topic"] = str(site.client.list_topics().topics[0].id)
            yield time_command(
                *shlex.split(line.format_map({key: shlex.quote(entry) for key, entry in values.items()}))
            )


def measure_exports(site: Site) -> Iterator[Line]:
    with TemporaryDirectory() as directory:
        for what in EXPORTS:
            yield time_command("export", what, "-o", Path(directory, f"{what}.csv"))


def measure_backups(site: Site) -> Iterator[Line]:
    with TemporaryDirectory() as directory:
        yield time_command("backup", Path(directory, "site.zip"))
        yield time_command("restore", Path(directory, "site.zip"), "--replace")


def measure_tasks(site: Site) -> Iterator[Line]:
    broker = load_settings().celery_broker_url
    site.client.write_pages(Page(id=f"retagged-{n}", text=make_text(-n)) for n in range(PAGES))
    with (
        Celery(broker=broker, backend=broker) as app,
        TemporaryDirectory() as directory,
        closing(Website(CRAWLED_HOST)) as web,
    ):
        run_command("export", "tags", "-o", f"{directory}/tags.csv")
        for name, arguments in {
            "import": {"what": "tags", "path": f"{directory}/tags.csv"},
            "export_lists": {"path": f"{directory}/lists.jsonl"},
            "publish": {"version": site.client.get_status().model_version},
            "crawl": {"urls": [web.add_route(f"/{n}", make_article(f"Page {n}")) for n in range(PAGES)]},
            "retag": {},
        }.items():
            start_time = time.perf_counter()
            app.send_task(f"lineartag.{name}", kwargs=arguments, queue="lineartag").get()
            yield Line(f"The task `lineartag.{name}`", f"{time.perf_counter() - start_time:.2f} s")


def _list_command_names(group: click.Group) -> Iterator[str]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from (
            (f"{name} {entry}" for entry in _list_command_names(command))
            if isinstance(command, click.Group)
            else [name]
        )
