import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lineartag.application.tagger.jobs import find_topics
from lineartag.records.pages import Page
from lineartag.storage.catalogue.tag_changes import add_synonyms, delete_tags, merge_tags, remove_synonyms, rename_tag
from lineartag.storage.pages.page_tags import read_page_tags
from lineartag.storage.pages.term_index import find_candidates
from lineartag.storage.pages.topics import list_topics, name_topics
from lineartag.storage.users.interests import write_interests
from lineartag.tagging import Document
from lineartag.tagging.training import build_phrase_tagger
from tagger_support import WORDS, TaggerHarness, generate_pages, generate_text


@pytest.fixture
def harness(store):
    return TaggerHarness(store)


def read_all_names(harness):
    query = "select array(select name from tags where meaning = key union all select name from tag_synonyms)"
    return set(harness.fetch_value(query))


def test_interest_becomes_a_tag_at_three_users(harness):
    harness.write_pages(Page.from_fields("A review.", "p", title="Half-Life is twenty"))
    harness.run_write(
        write_interests, {"a": ["Half-Life", "half life", "halflife", "my diary"], "b": ["Half-Life", "my diary"]}
    )
    harness.run_until_idle()
    assert (read_all_names(harness), harness.get_dictionary()) == (set(), {})
    harness.run_write(write_interests, {"c": ["Half-Life"]})
    harness.run_until_idle()
    assert harness.get_tag_origins("p") == {"Half-Life": "phrase"}
    assert [(entry.user_count, entry.synonyms) for entry in harness.get_dictionary().values()] == [
        (3, ["half life", "halflife"])
    ]
    harness.run_write(write_interests, {"c": []})
    harness.run_until_idle()
    assert (harness.get_tag_origins("p"), harness.get_dictionary()) == ({}, {})


def test_rare_and_common_tags_are_pruned_unless_added(harness):
    pages = [
        Page.from_fields(f"It is {generate_text(topic, index)}", f"{topic}{index}", tags=[topic, "news"])
        for topic in WORDS
        for index in range(34)
    ]
    harness.write_pages(
        *pages, Page.from_fields("text", "odd", tags=["origami"]), Page.from_fields("text", "p", title="Origami news")
    )
    harness.run_write(write_interests, {str(user): ["music", *["It", "jazz"] * (user < 3)] for user in range(20)})
    harness.run_until_idle()
    pruned = {"news": "too_common", "music": "too_common", "It": "too_common", "origami": "too_rare"}
    assert harness.get_statuses() == dict.fromkeys([*WORDS, "jazz"], "kept") | pruned
    assert read_all_names(harness).isdisjoint(["music", "It"])
    assert harness.get_tag_origins("p") == {}
    harness.edit_dictionary("add", "origami")
    harness.run_until_idle()
    assert harness.get_tag_origins("p") == {"origami": "phrase"}


def test_spellings_merge_and_operator_edits_persist(harness):
    spellings = ["sci-fi", "sci-fi", "Sci Fi", "Food", "food", "C++", "C#", "egg", "eggs"]
    harness.edit_dictionary("add", "egg", "eggs")
    harness.write_pages(*(Page.from_fields("text", str(index), tags=[name]) for index, name in enumerate(spellings)))
    harness.run_write(write_interests, {user: ["scifi", "board games"] for user in "abc"})
    harness.run_until_idle()
    assert harness.get_dictionary().keys() == {"sci-fi", "Food", "C++", "C#", "egg", "eggs", "board games"}
    assert harness.get_dictionary()["sci-fi"].synonyms == ["Sci Fi", "scifi"]

    harness.run_write(remove_synonyms, harness.get_tag_key("sci-fi"), ["Sci Fi", "scifi"])
    harness.run_write(delete_tags, [harness.get_tag_key("board games")])
    harness.run_write(rename_tag, harness.get_tag_key("C#"), "Foods")
    harness.write_pages(Page.from_fields("text", "again", tags=["Sci Fi"]))
    harness.run_write(write_interests, {user: ["board game"] for user in "def"})
    harness.run_until_idle()
    assert {name: entry.synonyms for name, entry in harness.get_dictionary().items()} == {
        **{name: [] for name in ("sci-fi", "Sci Fi", "C++", "egg", "eggs")},
        "Foods": ["C#", "Food"],
    }


def test_tag_changes_reach_stored_pages_without_training(harness):
    harness.write_pages(
        *generate_pages(tagged_count=20, count_per_subject=24),
        Page.from_fields("Fold twice.", "paper", title="Origami boxes"),
    )
    harness.run_until_idle()
    version = harness.version

    def apply_change(change, *arguments):
        change(*arguments)
        harness.run_until_idle()
        assert harness.version == version
        return [*harness.get_tag_origins("paper"), *harness.get_tag_origins("chess-23")]

    assert apply_change(harness.edit_dictionary, "add", "paper craft") == ["chess"]
    assert apply_change(harness.run_write, add_synonyms, harness.get_tag_key("paper craft"), ["origami"]) == [
        "paper craft",
        "chess",
    ]
    assert harness.run_read(read_page_tags, "paper").tags[0].tag.words == ["Origami"]
    assert apply_change(harness.run_write, rename_tag, harness.get_tag_key("chess"), "The Game") == [
        "paper craft",
        "The Game",
    ]
    assert (
        apply_change(harness.run_write, merge_tags, [harness.get_tag_key("chess")], harness.get_tag_key("origami"))
        == ["paper craft"] * 2
    )
    assert apply_change(harness.run_write, remove_synonyms, harness.get_tag_key("origami"), ["origami"]) == [
        "paper craft"
    ]
    assert apply_change(harness.run_write, delete_tags, [harness.get_tag_key("paper craft")]) == []
    assert harness.run_read(read_page_tags, "chess-23").state == "untagged"


def test_excluded_tag_is_removed_until_reset(harness):
    harness.write_pages(*generate_pages())
    harness.run_until_idle()
    harness.edit_dictionary("exclude", "chess")
    harness.run_until_idle()
    assert (harness.get_tag_origins("chess-15"), harness.get_tag_origins("chess-0")) == ({}, {"chess": "applied"})
    assert harness.get_statuses()["chess"] == "excluded"
    harness.edit_dictionary("reset", "chess")
    harness.run_until_idle()
    assert harness.get_tag_origins("chess-15") == {"chess": "model"}


def test_index_candidates_include_all_matches(harness):
    titles = [
        "The Who live",
        "C++ or C#?",
        "Half-life of universities",
        "half life",
        "O'Henry's \\ stories",
        "Новые видеоигры и каналы",
        "Фильмы Стивена Спилберга",
        "Crème brûlée",
        "東京タワー",
        "e-mail & co!",
    ]
    documents = [Document(title, "", language) for title in titles for language in ("", "de", "ru")]
    documents.append(Document("", "filler " * 20_000 + "green mile " * 20))
    documents.append(Document("Too many terms", " ".join(f"{index:030}z" for index in range(36_000))))
    harness.write_pages(
        *(
            Page.from_fields(page.text, str(index), title=page.title, language=page.language)
            for index, page in enumerate(documents)
        )
    )
    harness.run_until_idle()
    oversized = len(documents) - 1
    assert harness.fetch_value("select array_agg(item_key) from page_terms where terms is null") == [oversized]
    assert set(harness.run_read(find_candidates, ["C#"])) == {3, 4, 5, oversized}

    def check_candidates(phrases, pages):
        predictions = build_phrase_tagger([[phrase] for phrase in phrases]).predict_tags(pages)
        accepted = [set() for _ in phrases]
        for page, page_predictions in enumerate(predictions):
            for prediction in page_predictions:
                accepted[prediction.tag].add(page)
        for phrase, matched in zip(phrases, accepted, strict=True):
            assert matched <= set(harness.run_read(find_candidates, [phrase])), phrase
        return accepted

    phrases = ["the who", "C++", "halflife", "university", "O'Henry", "видеоигра", "канал", "Стивен Спилберг", "email"]
    assert all(check_candidates([*phrases, "creme brulee", "東京", "green mile", "many terms"], documents))

    @settings(max_examples=30)
    @given(st.sampled_from(titles), st.integers(0, 12), st.integers(1, 20), st.sampled_from(["", "s", "ы", "' | !"]))
    def check_substrings(title, start, length, ending):
        check_candidates([title[start : start + length] + ending], documents[:-2])

    check_substrings()


def test_named_topic_tags_pages_and_survives_new_models(harness):
    harness.write_pages(
        *(
            Page.from_fields(" ".join(generate_text(subject, index).split()[:6] * 3), f"{subject}-{index}")
            for subject in WORDS
            for index in range(30)
        )
    )
    find_topics(harness.store, 3, lambda page_count: None)
    topic = next(topic for topic in harness.run_read(list_topics) if topic.words[0] in WORDS["sailing"])
    assert all(title.startswith("sailing") for title in topic.example_titles)
    harness.run_write(name_topics, [(str(topic.key), "the sea")])
    harness.run_until_idle()
    assert (harness.get_tag_origins("sailing-3"), harness.get_tag_origins("chess-3")) == ({"the sea": "topic"}, {})
    assert set(harness.run_read(read_page_tags, "sailing-3").tags[0].tag.words) <= set(WORDS["sailing"].split())

    find_topics(harness.store, 2, lambda page_count: None)
    harness.write_pages(Page.from_fields("keel and mast and tide", "later"))
    harness.retrain()
    assert [listed.name for listed in harness.run_read(list_topics)] == ["the sea", "", ""]
    assert harness.get_tag_origins("later") == {"the sea": "topic"}
    harness.run_write(name_topics, [(str(topic.key), "")])
    harness.run_until_idle()
    assert harness.get_tag_origins("later") == {}
