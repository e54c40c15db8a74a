import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lineartag.errors import InvalidInputError
from lineartag.tagging import Document, Labels, training
from lineartag.tagging.classifiers import linear
from lineartag.tagging.corpus import Corpus
from lineartag.tagging.tagger import Tagger
from lineartag.tagging.training import FEATURES, METHODS, PRETAG_MODES, TaggerConfig, train_tagger

TAGS = ["astronomy", "cooking", "sailing"]
TOPICS = [
    ["star", "planet", "orbit", "comet", "galaxy", "telescope"],
    ["oven", "flour", "butter", "sauce", "onion", "recipe"],
    ["mast", "harbour", "keel", "anchor", "rudder", "tide"],
]
FILLER = [f"filler{number}" for number in range(30)]


def generate_corpus(tagged_count=30, untagged_count=60, seed=0):
    """Page i is about topic i mod 3, and does not mention its name."""
    rng = np.random.default_rng(seed)
    pages = range(tagged_count + untagged_count)
    texts = [" ".join([*rng.choice(TOPICS[page % 3], 4), *rng.choice(FILLER, 5)]) for page in pages]
    return [Document("", text) for text in texts], [{page % 3} if page < tagged_count else set() for page in pages]


def fit_tagger(pages, labels, tags, **options):
    return train_tagger(Corpus.from_documents(pages, labels, [[tag] for tag in tags]), TaggerConfig(**options))


def get_confidences(predictions):
    return {prediction.tag: prediction.confidence for prediction in predictions if prediction.is_assigned}


def predict_texts(tagger, *texts):
    return [
        [prediction.tag for prediction in page] for page in tagger.predict_tags([Document("", text) for text in texts])
    ]


@pytest.fixture(scope="module")
def tagger():
    return fit_tagger(*generate_corpus(), [*TAGS, "black holes"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("untagged_count", [0, 1, 60])
def test_learns_unmentioned_tags(method, features, untagged_count):
    tagger = fit_tagger(*generate_corpus(untagged_count=untagged_count), TAGS, method=method, features=features)
    pages, labels = generate_corpus(30, 0, seed=1)
    assert [{prediction.tag for prediction in page} for page in tagger.predict_tags(pages)] == labels


def test_unlabelled_pages_extend_the_vocabulary_of_a_tag():
    pages, labels = generate_corpus()
    pages += [Document("", "star planet nebula"), Document("", "oven flour yeast"), Document("", "mast keel jib")] * 30
    labels += [set()] * 90
    assert predict_texts(fit_tagger(pages, labels, TAGS, method="svm"), "nebula", "yeast") == [[], []]
    for method in ("mtsvm", "dasvm", "stacked"):
        nebula, yeast = fit_tagger(pages, labels, TAGS, method=method).predict_tags(
            [Document("", "nebula"), Document("", "yeast")], explain=True
        )
        assert [(prediction.tag, prediction.words) for prediction in nebula + yeast] == [
            (0, ["nebula"]),
            (1, ["yeast"]),
        ]


@pytest.mark.parametrize("method", METHODS)
def test_unknown_subject_gets_no_tag(method):
    pages, labels = generate_corpus(30, 10)
    pages.append(Document("Origami boxes", "Fold twice"))
    assert fit_tagger(pages, [*labels, []], TAGS, method=method).predict_tags(pages[-1:]) == [[]]


def test_confidence_rises_with_evidence(tagger):
    strong, weak = tagger.predict_tags([Document("", "star planet orbit"), Document("", "star planet filler1 filler2")])
    assert strong[0].tag == weak[0].tag == 0
    assert strong[0].confidence > weak[0].confidence


def test_tag_without_examples_is_assigned_by_phrase(tagger):
    assert predict_texts(tagger, "a star and a planet orbit a black hole") == [[0, 3]]


def test_stacker_learns_the_precision_of_each_phrase():
    pages, labels = generate_corpus(300, 0)
    for page in range(0, 300, 5):  # "urgent" always goes with its tag, and "sailing" occurs only in an idiom.
        pages[page] = Document("", pages[page].text + " urgent")
        labels[page] |= {3}
        pages[page + 1] = Document("", pages[page + 1].text + " plain sailing")
    tagger = fit_tagger(pages, labels, [*TAGS, "urgent"])
    predictions = predict_texts(tagger, "oven flour butter urgent", "oven flour butter plain sailing")
    assert list(map(set, predictions)) == [{1, 3}, {1}]


@pytest.mark.parametrize("method", METHODS)
def test_pretagging_assigns_phrases_and_learns_their_context(method):
    pages, labels = generate_corpus()
    pages += [Document("Sailing", "jib spinnaker")] * 15
    labels += [set()] * 15
    drafts = "jib spinnaker", "oven flour butter sailing"
    assert list(map(set, predict_texts(fit_tagger(pages, labels, TAGS, method=method, pretag="on"), *drafts))) == [
        {2},
        {1, 2},
    ]
    assert predict_texts(fit_tagger(pages, labels, TAGS, method="svm", pretag="off"), *drafts) == [[], [1]]


def test_phrase_matches_are_weak_labels():
    pages, _ = generate_corpus(0, 150)
    pages = [Document("Cooking" * (index % 3 == 1), page.text) for index, page in enumerate(pages)]
    tagger = fit_tagger(pages, [[]] * 150, TAGS)
    assert predict_texts(tagger, "oven flour butter sauce onion recipe", "star planet orbit") == [[1], []]


def test_tag_with_one_example_uses_its_phrase_until_contradicted():
    pages, labels = generate_corpus()
    pages[0] = Document("", pages[0].text + " tip")
    labels[0] = {0, 3}
    assert 3 in predict_texts(fit_tagger(pages, labels, [*TAGS, "tips"]), "mast keel tip")[0]
    pages[1:12] = [Document("", page.text + " tip") for page in pages[1:12]]
    assert predict_texts(fit_tagger(pages, labels, [*TAGS, "tips"]), "mast keel tip") == [[2]]


@pytest.mark.parametrize("method", METHODS)
def test_missing_tag_is_negative_only_if_observed(method):
    pages, _ = generate_corpus(90, 0)
    # All of one publisher's cooking pages are "food". Another, with most of the pages, never uses that tag.
    complete_labels = [[page % 3] + [3] * (page % 3 == 1 and page < 30) for page in range(90)]
    partial_labels = [Labels(tags, None if page < 30 else {0, 1, 2}) for page, tags in enumerate(complete_labels)]
    confidences = [
        get_confidences(
            fit_tagger(pages, labels, [*TAGS, "food"], method=method).predict_tags(
                [Document("", "oven flour butter sauce")]
            )[0]
        )
        for labels in (partial_labels, complete_labels)
    ]
    assert confidences[0][3] > confidences[1].get(3, 0) + 0.1


def test_page_with_only_rejections_is_training_data():
    pages, labels = generate_corpus()
    draft = Document("", "star planet diva gossip")
    assert predict_texts(fit_tagger(pages, labels, TAGS), draft.text) == [[0]]
    assert predict_texts(fit_tagger([*pages, *[draft] * 5], [*labels, *[Labels([], {0})] * 5], TAGS), draft.text) == [
        []
    ]


def test_evidence_uses_the_spelling_of_the_page(tagger):
    (predictions,) = tagger.predict_tags(
        [Document("Black Holes", "Stars, Planets and filler1 in their Orbits")], explain=True
    )
    words = {prediction.tag: prediction.words for prediction in predictions if prediction.is_assigned}
    assert words[3] == ["Black Holes"]
    assert {"Stars", "Planets", "Orbits"} <= set(words[0])


def test_dictionary_order_has_no_effect():
    pages, labels = generate_corpus()
    forwards = fit_tagger(pages, labels, TAGS).predict_tags(pages)
    backwards = fit_tagger(pages, [{2 - tag for tag in tags} for tags in labels], TAGS[::-1]).predict_tags(pages)
    assert [[prediction._replace(tag=2 - prediction.tag) for prediction in page] for page in backwards] == forwards


def test_pages_without_known_words_get_no_tags():
    pages, labels = generate_corpus()
    nearly_everywhere = [tags | {3} if tags and page else tags for page, tags in enumerate(labels)]
    tagger = fit_tagger(pages, nearly_everywhere, [*TAGS, "article"])
    assert 3 in predict_texts(tagger, "oven flour filler1")[0]
    assert predict_texts(tagger, "", " \n", "zzz") == [[], [], []]
    assert tagger.predict_tags([]) == []


@pytest.mark.parametrize("tagged_count", [0, 1])
def test_fewer_than_two_labelled_pages_fall_back_to_phrases(tagged_count):
    assert predict_texts(fit_tagger(*generate_corpus(tagged_count), TAGS), "star planet", "astronomy and sailing") == [
        [],
        [0, 2],
    ]


def test_one_example_for_each_tag_suffices():
    pages = [Document("", " ".join(words)) for words in TOPICS]
    tagger = fit_tagger(pages, [[0], [1], [2]], TAGS)
    assert predict_texts(tagger, "star planet orbit comet", "oven flour butter sauce", "sailing") == [[0], [1], [2]]


def test_tag_without_negatives_is_assigned_by_phrase():
    pages, labels = generate_corpus()
    tagger = fit_tagger(pages, [tags and tags | {3} for tags in labels], [*TAGS, "news"])
    assert predict_texts(tagger, "star planet", "star planet news") == [[0], [0, 3]]


def test_empty_pages_are_ignored():
    tagger = fit_tagger([Document("", "")] * 3, [[0], [1], []], TAGS)
    assert predict_texts(tagger, "", "star", "cooking") == [[], [], [1]]


def test_megabyte_texts():
    pages, labels = generate_corpus()
    long = "star planet orbit " * 60_000
    unbroken = "x" * 1_000_000
    tagger = fit_tagger(
        [*pages, Document(long, long), Document("", unbroken)], [*labels, [0], [1]], [*TAGS, "black holes"]
    )
    assert predict_texts(tagger, long, unbroken) == [[0], [1]]


def test_training_does_not_depend_on_thread_count(monkeypatch):
    monkeypatch.setattr(linear, "TAGS_PER_BLOCK", 1)
    threaded = fit_tagger(*generate_corpus(), TAGS).to_arrays()
    monkeypatch.setattr(training, "MAX_THREADS", 1)
    np.testing.assert_equal(fit_tagger(*generate_corpus(), TAGS).to_arrays(), threaded)


def test_only_the_largest_weights_are_stored(monkeypatch):
    monkeypatch.setattr(linear, "MAX_WEIGHTS_PER_TAG", 6)
    tagger = fit_tagger(*generate_corpus(), TAGS)
    assert len(tagger.to_arrays()["model_weights_values"]) == 6 * len(TAGS)
    assert predict_texts(tagger, "star planet orbit") == [[0]]


def test_progress_rises_to_its_total():
    calls = []
    corpus = Corpus.from_documents(*generate_corpus(), [[tag] for tag in [*TAGS, "unused"]])
    train_tagger(corpus, report=lambda done, total: calls.append((done, total)))
    done, totals = zip(*calls, strict=True)
    assert list(done) == sorted(done)
    assert set(totals) == {done[-1]}


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([[0]], {"method": "forest"}, "must be one of rlsc, svm, mtsvm, dasvm, stacked"),
        ([[0]], {"pretag": "yes"}, "must be one of off, on, hint"),
        ([[0]], {"features": "bm25"}, "must be one of counts, tfidf"),
        ([], {}, "expected labels for 1 pages, got 0"),
        ([[3]], {}, "has tag 3"),
        ([[-1]], {}, "has tag -1"),
    ],
)
def test_invalid_input_is_rejected(labels, options, message):
    with pytest.raises(InvalidInputError, match=message):
        fit_tagger([Document("", "star")], labels, TAGS, **options)


def test_round_trip_through_mapped_files(tagger, tmp_path):
    for name, array in tagger.to_arrays().items():
        np.save(tmp_path / name, array, allow_pickle=False)
    loaded = Tagger.from_arrays({path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()})
    pages = [*generate_corpus(seed=1)[0], Document("Black holes", "")]
    assert loaded.predict_tags(pages) == tagger.predict_tags(pages)


def test_other_format_and_corrupt_arrays_are_rejected(tagger):
    arrays = tagger.to_arrays()
    with pytest.raises(InvalidInputError, match="format 99"):
        Tagger.from_arrays(arrays | {"format": np.array([99])})
    for corrupt in (
        {},
        arrays | {"words": arrays["words"][:-5]},
        arrays | {"model_weights_columns": arrays["model_weights_columns"] + 9},
    ):
        with pytest.raises(InvalidInputError, match=r"corrupt|lacks the array"):
            Tagger.from_arrays(corrupt)


any_text = st.text(st.characters(), max_size=12)
texts = any_text | st.lists(st.sampled_from(["star", "oven", "mast", "C++", "книги"]), max_size=5).map(" ".join)
documents = st.builds(Document, texts, texts, st.sampled_from(["", "ru", "de-DE", "tr", "el"]) | any_text)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.data(),
    st.lists(texts, max_size=4),
    st.sampled_from(METHODS),
    st.sampled_from(FEATURES),
    st.sampled_from(PRETAG_MODES),
)
def test_any_input_gives_valid_predictions_that_survive_storage(data, tags, method, features, pretag):
    some_tags = st.lists(st.integers(0, len(tags) - 1), max_size=3) if tags else st.just([])
    labels = some_tags | st.builds(Labels, some_tags, some_tags)
    examples = data.draw(st.lists(st.tuples(documents, labels), max_size=12))
    pages = [page for page, _ in examples]
    tagger = fit_tagger(
        pages, [page_tags for _, page_tags in examples], tags, method=method, features=features, pretag=pretag
    )
    pages.append(data.draw(documents))
    predictions = tagger.predict_tags(pages)

    loaded = Tagger.from_arrays(tagger.to_arrays())
    for page, expected in zip(pages, predictions, strict=True):
        (actual,) = loaded.predict_tags([page], explain=True)
        assert get_confidences(actual) == pytest.approx(get_confidences(expected), abs=2e-4)
    for page in predictions:
        confidences = [prediction.confidence for prediction in page]
        assert confidences == sorted(confidences, reverse=True)
        assert all(0 <= tag < len(tags) and 0 < confidence <= 1 for tag, confidence, *_ in page)
        assert len(get_confidences(page)) == len(page)


def test_evidence_omits_stop_words():
    pages, labels = generate_corpus()
    pages = [
        Document("", page.text + " That это" * (number % 3 == 0 or number % 7 == 0))
        for number, page in enumerate(pages)
    ]
    (predictions,) = fit_tagger(pages, labels, TAGS).predict_tags([Document("", "That comet comet это")], explain=True)
    assert (predictions[0].tag, predictions[0].words) == (0, ["comet"])
