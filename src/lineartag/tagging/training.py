"""Training a tagger: the labels, the classifiers with their out-of-fold scores, and the calibrator."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, get_args

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from lineartag.errors import InvalidInputError
from lineartag.records import normalize_tag
from lineartag.tagging.classifiers.annealing import fit_annealed_svm
from lineartag.tagging.classifiers.linear import Solver, TrainingSet, fit_linear_model
from lineartag.tagging.classifiers.sampling import build_bagging_folds, build_validation_folds
from lineartag.tagging.classifiers.svm import fit_svm
from lineartag.tagging.classifiers.tsvm import SHORT_SCHEDULE, fit_tsvm
from lineartag.tagging.corpus import Corpus
from lineartag.tagging.stacking.calibration import PRIOR_CALIBRATOR, PlattCalibrator, fit_calibrator
from lineartag.tagging.stacking.mention_statistics import compute_name_weights
from lineartag.tagging.stacking.similarity import LsaModel
from lineartag.tagging.stacking.stacker import Stacker
from lineartag.tagging.tagger import Tagger
from lineartag.tagging.text.document_features import MentionMatrix
from lineartag.tagging.types import BoolArray, IntArray, LabelMatrix, Labels

Method = Literal["rlsc", "svm", "mtsvm", "dasvm", "stacked"]
Features = Literal["counts", "tfidf"]
PretagMode = Literal["off", "on", "hint"]
METHODS = get_args(Method)
FEATURES = get_args(Features)
PRETAG_MODES = get_args(PretagMode)
SUPERVISED_METHODS = ("rlsc", "svm")

_SOLVERS: dict[Method, Solver] = {
    "rlsc": lambda problem: fit_svm(problem.inputs, problem.labels, hinge=False),
    "svm": lambda problem: fit_svm(problem.inputs, problem.labels),
    "mtsvm": fit_tsvm,
    "dasvm": fit_annealed_svm,
    "stacked": lambda problem: fit_tsvm(problem, SHORT_SCHEDULE),
}

MAX_CLASSIFIERS = 2_000  # For the tags with the most pages.
# A tag with no example is assigned wherever the matcher accepts it. So is a tag with one example, until this many pages
# mention it and have a negative label for it.
MIN_COUNTEREXAMPLES = 2
MIN_WEAK_LABELS = 20  # The pages that must mention a tag without examples for it to get a classifier.
HINT_WEIGHT = 0.3
MAX_THREADS = 4


class TaggerConfig(msgspec.Struct, frozen=True):
    """The choices of a training.

    Attributes:
        method: The solver. "stacked" is a short transductive SVM, followed by the stacker.
        features: How terms are weighted.
        pretag: How phrase matches are used: not at all, as labels (as in the slides), or as hints for pseudo-labels.
    """

    method: Method = "stacked"
    features: Features = "tfidf"
    pretag: PretagMode = "hint"

    def __post_init__(self) -> None:
        for name, choices in (("method", METHODS), ("features", FEATURES), ("pretag", PRETAG_MODES)):
            if getattr(self, name) not in choices:
                raise InvalidInputError(f"{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}")


DEFAULT_CONFIG = TaggerConfig()


def build_phrase_tagger(phrases: Sequence[Sequence[str]]) -> Tagger:
    """Return a tagger that only matches phrases. `phrases` has each tag's name and then its synonyms."""
    return train_tagger(Corpus.from_documents([], [], phrases))


def train_tagger(
    corpus: Corpus, config: TaggerConfig = DEFAULT_CONFIG, report: Callable[[int, int], None] = lambda *_: None
) -> Tagger:
    """Train a tagger on `corpus`.

    Args:
        report: Called on the caller's thread with the number of finished classifiers and the number of all.
    """
    vectorizer, documents, page_labels = corpus.vectorize(use_idf=config.features == "tfidf")
    labelled_count = sum(page.is_labelled for page in page_labels)
    names = [phrases[0] for phrases in corpus.matcher.phrases]
    supervised_tags, is_phrase_tag = _select_supervised_tags(page_labels[:labelled_count], documents.mentions, names)
    if config.pretag != "hint":
        is_phrase_tag[:] = config.pretag == "on"
    supervised_count = len(supervised_tags)
    weak_tags = _select_weak_tags(documents.mentions, is_phrase_tag, supervised_tags, names)
    tags = np.concatenate([supervised_tags, weak_tags])
    labels = _build_label_matrix(page_labels, tags)
    mentions = documents.mentions.select_tags(tags)
    if config.pretag == "on":
        is_match = mentions.build_accepted_mask()[labelled_count:].toarray()
        if config.method in SUPERVISED_METHODS:  # It must treat a page's matches as all of the page's tags.
            labels[labelled_count:][is_match.any(axis=1)] = -1
        labels[labelled_count:][is_match] = 1
    labels[:, supervised_count:] = _build_weak_labels(documents.mentions.select_tags(weak_tags))
    hints = mentions.to_sparse(HINT_WEIGHT * (config.pretag == "hint") * mentions.features.strength)
    data = TrainingSet(documents.vectors, labels, labelled_count, hints)

    known_labels = labels[:labelled_count, :supervised_count]
    is_stacked = config.method == "stacked"
    folds = (build_bagging_folds if is_stacked else build_validation_folds)(known_labels, len(labels))
    documents = documents.select_tags(supervised_tags)
    calibrator: PlattCalibrator | Stacker = PRIOR_CALIBRATOR
    # BLAS threads would compete with the pool, and make sums depend on the thread count.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        lsa_future = pool.submit(LsaModel.fit, documents.vectors) if is_stacked and supervised_count else None
        model, scores = fit_linear_model(_SOLVERS[config.method], data, folds, pool, report)
        scores = scores[:, :supervised_count]
        if lsa_future:
            name_weights = compute_name_weights([names[tag] for tag in supervised_tags], corpus.languages, vectorizer)
            calibrator = Stacker.fit(documents, known_labels, scores, lsa_future.result(), name_weights)
        elif supervised_count:
            is_match = documents.mentions.build_accepted_mask()[:labelled_count].toarray()
            is_preassigned = is_match & is_phrase_tag[supervised_tags]
            is_scored = (known_labels != 0) & ~np.isnan(scores)
            calibrator = fit_calibrator(scores[is_scored], known_labels[is_scored] > 0, is_preassigned[is_scored])
    return Tagger(vectorizer, corpus.matcher, is_phrase_tag, tags, supervised_count, model, calibrator)


def _build_label_matrix(page_labels: Sequence[Labels], tags: IntArray) -> LabelMatrix:
    """Return the labels with a column for each of `tags`."""
    labels = np.zeros((len(page_labels), len(tags)), np.int8)
    rows_by_observed_set: defaultdict[int, list[int]] = defaultdict(list)
    for row, page in enumerate(page_labels):
        if page.is_labelled:
            rows_by_observed_set[id(page.observed)].append(row)
    for rows in rows_by_observed_set.values():
        observed = page_labels[rows[0]].observed
        labels[rows] = -1 if observed is None else np.where(np.isin(tags, list(observed)), -1, 0)
    columns = {tag: column for column, tag in enumerate(tags.tolist())}
    for row, page in enumerate(page_labels):
        for tag in columns.keys() & page.positives:
            labels[row, columns[tag]] = 1
    return labels


def _build_weak_labels(mentions: MentionMatrix) -> LabelMatrix:
    """Return 1 for an accepted mention, −1 for no mention, and 0 for an incidental one.

    They also replace the labels of labelled pages, whose authors may not have known these tags.
    """
    return np.asarray(mentions.build_accepted_mask().toarray().astype(np.int8) - (mentions.indices.toarray() == 0))


def _select_supervised_tags(
    page_labels: Sequence[Labels], mentions: MentionMatrix, names: Sequence[str]
) -> tuple[IntArray, BoolArray]:
    """Return the tags with both positive and negative labels, and for every tag whether its phrase assigns it."""
    page_counts = Counter(tag for page in page_labels for tag in set(page.positives))
    tags = _select_most_frequent(page_counts, names, MAX_CLASSIFIERS)
    labels = _build_label_matrix(page_labels, tags)
    counterexample_counts = mentions.build_accepted_mask()[: len(labels)][:, tags].multiply(labels < 0).sum(axis=0)
    has_negatives = (labels < 0).any(axis=0)
    has_one_example = np.count_nonzero(labels > 0, axis=0) == 1
    is_phrase_tag = np.ones(len(names), bool)
    is_phrase_tag[tags] = ~has_negatives | has_one_example & (counterexample_counts < MIN_COUNTEREXAMPLES)
    return tags[has_negatives], is_phrase_tag


def _select_weak_tags(
    mentions: MentionMatrix, is_phrase_tag: BoolArray, supervised_tags: IntArray, names: Sequence[str]
) -> IntArray:
    """Return the other tags that have enough positive and negative weak labels for a classifier."""
    positive_counts = mentions.build_accepted_mask().sum(axis=0)
    negative_counts = mentions.indices.shape[0] - mentions.indices.count_nonzero(axis=0)
    is_eligible = is_phrase_tag & (positive_counts >= MIN_WEAK_LABELS) & (negative_counts >= positive_counts)
    page_counts = {tag: positive_counts[tag] for tag in np.setdiff1d(np.flatnonzero(is_eligible), supervised_tags)}
    return _select_most_frequent(page_counts, names, MAX_CLASSIFIERS - len(supervised_tags))


def _select_most_frequent(page_counts: dict[int, int], names: Sequence[str], limit: int) -> IntArray:
    """Tags of similar frequency converge together. Names break ties, so the dictionary's order has no effect."""
    tags = sorted(page_counts, key=lambda tag: (-page_counts[tag], normalize_tag(names[tag])))
    return np.array(tags[:limit], np.intp)
