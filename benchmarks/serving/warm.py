"""A cold refit on a site with times, and a warm one after more events."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.next_item import compute_ndcg, split_last_events
from benchmarks.serving.site import Site, run_command, time_command
from benchmarks.serving.sizes import measure_refit, wait_for_queues
from benchmarks.table import Line

NEW_FRACTION = 0.02


def measure_warm_refit(site: Site) -> Iterator[Line]:
    """`benchmarks.next_item` measures a cold fit to the same events."""
    train, test = split_last_events(site.directory / "events.csv")
    old_count = int(len(train) * (1 - NEW_FRACTION))
    with TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        for kind in ("items", "tags"):
            run_command("import", kind, site.directory / f"{kind}.csv")
        for events, is_warm in ((train[:old_count], False), (train[old_count:], True)):
            events.write_csv(path)
            run_command("import", "ratings", path, "--kind", "view")
            wait_for_queues(site)
            yield from [time_command("train", "--warm", "--wait")] if is_warm else measure_refit(site)
        run_command("export", "lists", "--output", path)
        yield Line("nDCG@10 of the next item, after the warm refit", f"{compute_ndcg(test, path):.4f}")
