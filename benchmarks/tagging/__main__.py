"""Measures the tagger and its peers side by side, and prints a Markdown table.

From the root of a fresh clone. Annif comes second, as it wants another dateutil than Celery does:

    python3.11 -m venv ../tagging-env
    ../tagging-env/bin/pip install -e .
    ../tagging-env/bin/pip install "annif[omikuji]==1.5.0"
    ../tagging-env/bin/python -m nltk.downloader punkt_tab
    ../tagging-env/bin/python -m benchmarks.tagging CORPUS...

A corpus is a file of pages that all have tags. Times are wall-clock, so run nothing else meanwhile.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.table import HEADER, Line, compare_gains, format_settings
from benchmarks.tagging.blending import fit_blend
from benchmarks.tagging.corpora import load_split
from benchmarks.tagging.peers import Annif, Svc
from benchmarks.timing import measure_median_seconds, time_call
from lineartag.evaluation.tagger import TaggerMetrics, TaggerSplit
from lineartag.tagging.training import DEFAULT_CONFIG, TaggerConfig, train_tagger

ANNIF_GRID = [Annif(1, 20, 1, 1), Annif(3, 20, 1, 1), Annif(3, 20, 2, 2)]
SVC_GRID = [Svc(1), Svc(3)]


class Outcome(NamedTuple):
    name: str
    result: TaggerMetrics
    training_seconds: float
    tagging_seconds: float


def evaluate_default_tagger(split: TaggerSplit) -> Outcome:
    tagger = train_tagger(split.build_corpus(), DEFAULT_CONFIG)
    training = measure_median_seconds(lambda: train_tagger(split.build_corpus(), DEFAULT_CONFIG))
    return Outcome(
        "",
        split.score_predictions(split.predict_tags(tagger)),
        training,
        measure_median_seconds(lambda: split.predict_tags(tagger)),
    )


def evaluate_best_peer(
    grid: Sequence[Annif | Svc], split: TaggerSplit, validation: TaggerSplit, language: str, temporary_directory: Path
) -> Outcome:
    """The setting, blend and threshold are chosen on the validation pages, whose tags LinearTag never sees."""
    pages, labels = zip(
        *((page, page_tags) for page, page_tags in zip(split.train, split.labels, strict=True) if page_tags),
        strict=True,
    )
    truth: list[list[int]] = [[] for _ in validation.test]
    for page, tag in validation.true_pairs:
        truth[page].append(tag)
    fits = []
    for peer in grid:
        scorer, seconds = time_call(
            lambda peer=peer: peer.fit(pages, labels, split.tags, language, temporary_directory)
        )
        fits.append((fit_blend(scorer(validation.test), truth), peer, scorer, seconds))
    blend, peer, scorer, training = max(fits, key=lambda fit: fit[0])
    predicted, tagging = time_call(lambda: blend.tags(scorer(split.test)))
    return Outcome(format_settings(peer), split.score_predictions(predicted), training, tagging)


def compare_taggers(source: Path, salt: str, language: str, temporary_directory: Path) -> Iterator[Line]:
    split = load_split(source, salt)
    validation = load_split(source, salt, validation=True)
    name = source.name.partition(".")[0]
    default = evaluate_default_tagger(split)
    annif, svc = (
        evaluate_best_peer(grid, split, validation, language, temporary_directory) for grid in (ANNIF_GRID, SVC_GRID)
    )
    for column, tags in enumerate(("all tags", "absent tags")):
        for peer in (annif, svc):
            scores = (entry.result[column].micro_f1 for entry in (default, peer))
            yield compare_gains(f"{name}, micro-F1 on {tags}", *scores, peer.name)
    for function, seconds, peer_result in (
        (f"training on {len(split.train):,} pages", default.training_seconds, annif.training_seconds),
        (f"tagging {len(split.test):,} pages", default.tagging_seconds, annif.tagging_seconds),
    ):
        yield Line(
            f"{name}, {function}",
            f"{seconds:.2f} s",
            f"{peer_result:.2f} s, Annif",
            f"{peer_result / seconds:.1f}× faster",
        )
    corpus = split.build_corpus()

    def micro_f1(method: str, pretag: str) -> float:
        return split.score_predictions(
            split.predict_tags(train_tagger(corpus, TaggerConfig(method, pretag=pretag)))
        ).all_tags.micro_f1

    svm = micro_f1("svm", "off")
    for pretag in ("off", "hint"):
        yield compare_gains(
            f"{name}, micro-F1 of `mtsvm`, pretag {pretag}", micro_f1("mtsvm", pretag), svm, "our `svm`"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path, nargs="+", metavar="CORPUS")
    parser.add_argument("--salt", default="", help="any text gives another split")
    parser.add_argument("--language", default="en", choices=["en", "ru"], help="for the peers")
    arguments = parser.parse_args()
    print(*(line.to_markdown() for line in HEADER), sep="\n")
    with TemporaryDirectory() as directory:
        for source in arguments.corpora:
            for line in compare_taggers(source, arguments.salt, arguments.language, Path(directory)):
                print(line.to_markdown(), flush=True)
