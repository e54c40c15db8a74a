import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lineartag.tagging import Document
from lineartag.tagging.text.phrases import PhraseMatcher
from lineartag.tagging.text.spelling import list_required_terms
from lineartag.tagging.text.tokens import TokenBatch
from lineartag.tagging.training import build_phrase_tagger


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Running DOGS", "", ["run", "dog"]),
        ("running", "tlh-Latn", ["run"]),
        ("Katzen", "de-AT", ["katz"]),
        ("bilene", "nb_NO", ["bil"]),
        ("книги about dogs", "", ["книг", "about", "dog"]),
        ("книгами dogs", "RU", ["книг", "dog"]),
        ("C, C++ and C#.", "", ["c", "c++", "and", "c#"]),
        ("half-life snake_case page#top", "", ["half", "life", "halflif", "snake", "case", "page", "top"]),
        ("cafe\u0301 ＡＢＣ", "", ["cafe", "abc"]),
        ("हिन्दी", "", ["हिन्द"]),
        ("iphone手机", "zh", ["iphon", "手", "机"]),
        (" \0 … ", "", []),
    ],
)
def test_stems(text, language, expected):
    assert TokenBatch([Document("", text, language)]).terms == expected


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (Document("", "A video game like Half Life"), ["video games", "half-life"]),
        (Document("", "a game on video"), []),
        (Document("video", "games"), []),
        (Document("Learning C++", ""), ["C++"]),
        (Document("", "C# for beginners"), ["C#"]),
        (Document("C#", "The Who played"), ["C#", "The Who"]),
        (Document("", "Полка с книгами"), ["книги"]),
        (Document("", "Eine Katze", "de"), ["Katzen"]),
        (Document("", "C# " + "filler " * 150), []),
        (Document("", "C# " * 2 + "filler " * 150), ["C#"]),
        (Document("", "filler " * 150_000 + "C# " * 10), ["C#"]),
        (Document("", "!!!"), []),
    ],
)
def test_dictionary_alone_tags_pages(document, expected):
    tags = ["The Who", "video games", "half-life", "C", "C++", "C#", "книги", "Katzen", "!!!"]
    (predictions,) = build_phrase_tagger([[tag] for tag in tags]).predict_tags([document])
    assert [tags[prediction.tag] for prediction in predictions] == expected


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("искусственный интеллект", "в области искусственного интеллекта"),
        ("Владимир Путин", "по словам Владимира Путина"),
        ("кошки", "корм для кошек"),
        ("канал", "новые каналы"),
        ("музей", "в музеях города"),
        ("ёлка", "под елкой"),
        ("социальные сети", "в социальной сети"),
        ("email", "by e-mail"),
        ("ice cream", "two icecreams"),
        ("café", "in cafes"),
    ],
)
def test_phrase_matches_any_inflection_or_spelling(phrase, text):
    assert build_phrase_tagger([[phrase]]).predict_tags([Document("", text)]) != [[]]


@pytest.mark.parametrize(("language", "is_match"), [("de", True), ("en", False)])
def test_each_page_is_stemmed_in_its_language(language, is_match):
    pages = [Document("", "Die Häuser", language), Document("", "The houses", "en")]
    assert list(map(bool, build_phrase_tagger([["Haus"], ["house"]]).predict_tags(pages))) == [is_match, True]


words = st.sampled_from(
    [
        "The",
        "who",
        "half",
        "life",
        "lives",
        "C",
        "C++",
        "e",
        "mail",
        "Häuser",
        "haus",
        "кошка",
        "кошек",
        "каналы",
        "手机",
    ]
) | st.text(max_size=3)
separators = st.sampled_from([" ", " ", "-", "", ", ", "\u00ad", "\u00a0", "\u2010", "_", "’"])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data(), st.lists(words, min_size=1, max_size=6), st.sampled_from(["", "ru", "de", "tr", "sr", "fi"]))
def test_matching_page_has_the_required_terms(data, sequence, language):
    def join_words(parts):
        return "".join(word + data.draw(separators) for word in parts)

    page = Document(join_words(sequence[:2]), join_words(sequence), language)
    phrases = [join_words(sequence[start:end]) for start in range(len(sequence)) for end in range(start + 1, start + 4)]
    terms = set(TokenBatch([page]).terms)
    for tag in PhraseMatcher([[phrase] for phrase in phrases]).find_mentions(TokenBatch([page])).tags:
        assert any(terms.issuperset(required) for required in list_required_terms(phrases[tag]))
