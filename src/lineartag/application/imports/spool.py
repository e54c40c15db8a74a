"""Grouping a file's rows by key between validation and staging, on disk if they exceed a row limit."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import polars as pl

from lineartag.errors import LinearTagError

ROWS_PER_SAMPLE = 1_000


@dataclass
class Spool:
    """An external sort by the column `key`, without the final merge. It keeps about `max_rows` rows in memory."""

    directory: Path
    key: str
    max_rows: int
    row_count: int = 0
    _frames: list[pl.DataFrame] = field(default_factory=list)
    _run_paths: list[Path] = field(default_factory=list)
    _sampled_keys: list[str] = field(default_factory=list)

    def add_rows(self, frame: pl.DataFrame) -> None:
        if sum(map(len, self._frames)) >= self.max_rows:
            self._write_run()
        self._frames.append(frame)
        self.row_count += len(frame)

    def iter_groups(self) -> Iterator[pl.DataFrame]:
        """Yield the rows of ascending key ranges, which is the lock order. The rows of one key keep their order."""
        if self._run_paths:
            self._write_run()
            key = pl.col(self.key)
            boundaries = sorted(self._sampled_keys)[:: max(self.max_rows // ROWS_PER_SAMPLE, 1)]
            for low, high in pairwise([*dict.fromkeys(boundaries), None]):
                yield pl.scan_parquet(self._run_paths).filter(key >= low, high is None or key < high).collect()
        elif self._frames:
            yield pl.concat(self._frames)

    def _write_run(self) -> None:
        run = pl.concat(self._frames).sort(self.key, maintain_order=True)
        self._frames.clear()
        self._sampled_keys += run[self.key].gather_every(ROWS_PER_SAMPLE).to_list()
        self._run_paths.append(self.directory / f"{len(self._run_paths)}.parquet")
        try:
            run.write_parquet(self._run_paths[-1], compression="lz4", row_group_size=20_000)
        except (OSError, pl.exceptions.ComputeError) as error:
            raise LinearTagError(f"The rows do not fit in {tempfile.gettempdir()}. Set TMPDIR. {error}") from None


@contextmanager
def open_spool(key: str, max_rows: int) -> Iterator[Spool]:
    with tempfile.TemporaryDirectory(prefix="lineartag-") as directory:
        yield Spool(Path(directory), key, max_rows)
