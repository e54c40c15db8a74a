"""Annif and scikit-learn's LinearSVC. Both learn from the tagged pages alone, and score each page and tag."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import numpy as np
import Stemmer
from annif.corpus import Document as AnnifDocument
from annif.corpus import DocumentList, SubjectSet
from annif.registry import AnnifRegistry
from annif.vocab import VocabFileTSV
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from lineartag.tagging import Document

os.environ["RUST_LOG"] = "error"
logging.getLogger("annif").setLevel(logging.ERROR)

# Scores for (backends, pages, tags).
Scorer = Callable[[Sequence[Document]], NDArray[np.floating]]

PROJECTS = """
[mllm]
name=mllm
backend=mllm
language={language}
analyzer=snowball({stemmer})
vocab=tags
min_samples_leaf={settings.leaf}

[omikuji]
name=omikuji
backend=omikuji
language={language}
analyzer=snowball({stemmer})
vocab=tags
ngram={settings.ngram}
min_df={settings.min_df}
cluster_balanced=False
cluster_k=100
max_depth=3
"""
STEMMERS = {"en": "english", "ru": "russian"}


class Annif(NamedTuple):
    """MLLM, and Omikuji as Bonsai trees."""

    title_repeats: int
    leaf: int
    ngram: int
    min_df: int

    def fit(
        self,
        pages: Sequence[Document],
        labels: Sequence[Sequence[int]],
        tags: list[str],
        language: str,
        temporary_directory: Path,
    ) -> Scorer:
        directory = Path(mkdtemp(dir=temporary_directory))
        (directory / "tags.tsv").write_text("".join(f"<urn:tag:{index}>\t{tag}\n" for index, tag in enumerate(tags)))
        (directory / "projects.cfg").write_text(
            PROJECTS.format(settings=self, language=language, stemmer=STEMMERS[language])
        )
        registry = AnnifRegistry(str(directory / "projects.cfg"), str(directory), init_projects=False)
        _REGISTRIES.append(registry)
        registry.get_vocab("tags").load_vocabulary(VocabFileTSV(str(directory / "tags.tsv"), language))
        projects = [registry.get_project(name) for name in ("mllm", "omikuji")]
        corpus = [
            AnnifDocument(self._text(page), SubjectSet(page_tags))
            for page, page_tags in zip(pages, labels, strict=True)
        ]
        for project in projects:
            project.train(DocumentList(corpus))

        def scores(others: Sequence[Document]) -> NDArray[np.floating]:
            batches = list(DocumentList([AnnifDocument(self._text(page)) for page in others]).doc_batches)
            return np.array(
                [np.vstack([entry.suggest(batch).array.toarray() for batch in batches]) for entry in projects]
            )

        return scores

    def _text(self, page: Document) -> str:
        return f"{page.title}.\n" * self.title_repeats + page.text


# Annif files its projects under the registry's id(), which Python would reuse for the next one.
_REGISTRIES: list[AnnifRegistry] = []


class Svc(NamedTuple):
    """One classifier a tag, on sublinear tf-idf of Snowball stems."""

    title_repeats: int

    def fit(
        self,
        pages: Sequence[Document],
        labels: Sequence[Sequence[int]],
        tags: list[str],
        language: str,
        temporary_directory: Path,
    ) -> Scorer:
        stemmer = Stemmer.Stemmer(language)
        words = TfidfVectorizer().build_analyzer()
        vectorizer = TfidfVectorizer(
            analyzer=lambda page: stemmer.stemWords(words(f"{page.title} " * self.title_repeats + page.text)),
            sublinear_tf=True,
        )
        rows = vectorizer.fit_transform(pages)
        weights = np.zeros((rows.shape[1], len(tags)))
        biases = np.full(len(tags), -10.0)
        for tag in {tag for page_tags in labels for tag in page_tags}:
            model = LinearSVC(random_state=0).fit(rows, [tag in page_tags for page_tags in labels])
            weights[:, tag] = model.coef_[0]
            biases[tag] = model.intercept_[0]
        return lambda others: (vectorizer.transform(others) @ weights + biases)[None]
