"""Every gRPC method through the Python client, one call at a time. A row's name is the method and its input."""

import math
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice

from benchmarks.serving.site import Site, format_quantiles, measure_durations
from benchmarks.table import Line
from lineartag.client import Feedback, Item, ItemTag, Page, ProfileEdit, TagChange
from lineartag.v1.intake_pb2 import Document
from lineartag.v1.wire import list_services

REPEATS = 20
# A time limit on the repeats of a list. Writes have none, since later calls depend on every repeat.
MAX_LIST_SECONDS = 3
LARGE_COUNT = 1_000
# These only start or stop jobs, which the rows "commands" and "tasks" time to completion.
JOB_METHODS = {"CancelJob", "RefitModel", "RollBackModel", "TrainTagger", "FindTopics", "NameTopics"}
# These need a sign-in link, and the row "pages" calls them through the browser.
SESSION_METHODS = {"CreateSignInToken", "CreateSession", "DeleteSession"}

Calls = dict[str, Callable[[int], object]]  # Each is given the number of its repeat.


def measure_calls(site: Site) -> Iterator[Line]:
    with socket.create_server(("127.0.0.1", 0)) as listener:  # The crawler refuses it, being on loopback.
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        calls = (
            (lists := _build_list_calls(site))
            | _build_profile_calls(site)
            | _build_feedback_calls(site)
            | _build_catalogue_calls(site)
            | _build_page_calls(site, origin)
            | _build_admin_calls(site)
        )
        methods = {method.name for service in list_services() for method in service.methods}
        assert methods == {name.partition(",")[0] for name in calls} | JOB_METHODS | SESSION_METHODS
        for name, call in calls.items():
            yield Line(
                name,
                format_quantiles(
                    measure_durations(_repeat_call(call, MAX_LIST_SECONDS if name in lists else math.inf))
                ),
            )


def _repeat_call(call: Callable[[int], object], seconds: float) -> Iterator[Callable[[], object]]:
    deadline = time.monotonic() + seconds
    return (partial(call, repeat) for repeat in range(REPEATS) if time.monotonic() < deadline)


def _build_list_calls(site: Site) -> Calls:
    client = site.client
    items = site.items[:LARGE_COUNT]
    users = site.users[:LARGE_COUNT]
    return {
        "Recommend": lambda _: client.recommend(site.pick_user()),
        "Recommend, filtered": lambda _: client.recommend(
            site.pick_user(), filter={"any_tags": [site.pick_tag(), site.pick_tag()]}
        ),
        "Recommend, diverse": lambda _: client.recommend(site.pick_user(), diversity=0.5),
        "Recommend, 1,000 items": lambda _: client.recommend(site.pick_user(), LARGE_COUNT),
        "BatchRecommend, 1,000 users": lambda _: list(client.recommend_for_each(users)),
        "RecommendForVisitor": lambda _: client.recommend_for_visitor([site.pick_item() for _ in range(3)]),
        "RankItems, 1,000 items": lambda _: client.rank(site.pick_user(), items),
        "ListSimilarItems": lambda _: client.similar(site.pick_item()),
        "BrowseItems": lambda _: client.browse("trending"),
        "SearchItems": lambda _: client.search(site.pick_tag()),
        "ExplainItem": lambda _: client.explain(site.pick_user(), site.pick_item()),
        "PredictRatings, 1,000 items": lambda _: client.predict(site.pick_user(), items),
        "ReportShown": lambda n: client.report_shown(site.pick_user(), items[:10], f"list-{n}"),
    }


def _build_profile_calls(site: Site) -> Calls:
    client = site.client
    users = site.users
    return {
        "GetProfile": lambda _: client.get_profile(site.pick_user()),
        "EditProfile": lambda n: client.set_tag(users[n], site.pick_tag(), 1),
        "UndoProfileEdit": lambda n: client.undo_edit(users[n]),
        "PreviewProfileEdit": lambda _: client.preview(
            site.pick_user(), [ProfileEdit(tag=site.pick_tag(), action="EDIT_ACTION_SET", weight=1)]
        ),
        "SuggestProfileTags": lambda _: client.suggest_profile_tags(site.pick_user()),
        "SetInterests": lambda n: client.set_interests(f"visitor-{n}", [site.pick_tag() for _ in range(10)]),
        "EditWishList": lambda n: client.edit_wish_list(users[n], add=site.items[:10]),
        "GetWishList": lambda n: list(client.wish_list(users[n])),
    }


def _build_feedback_calls(site: Site) -> Calls:
    client = site.client

    def ratings(number: int) -> list[Feedback]:
        return [Feedback(user_id=f"visitor-{number}", item_id=item, value=4) for item in site.items[:LARGE_COUNT]]

    return {
        "WriteFeedback": lambda n: client.rate(f"visitor-{n}", site.items[-1], 4),
        "WriteFeedback, 1,000 rows": lambda n: client.write_feedback(ratings(n)),
        "ListFeedback": lambda _: list(client.list_feedback(site.pick_user())),
        "ListFeedback, 1,000 of an item": lambda _: list(
            islice(client.list_feedback(item=site.pick_item()), LARGE_COUNT)
        ),
        "DeleteFeedback": lambda n: client.delete_feedback(f"visitor-{n}", site.items[-1]),
        "BatchDeleteFeedback, 1,000 rows": lambda n: client.batch_delete_feedback(ratings(n)),
        "ListUsers, 1,000": lambda _: list(islice(client.list_users(), LARGE_COUNT)),
        "ExportUser": lambda _: client.export_user(site.pick_user()),
        "MergeUsers, 1,000 rows": lambda n: client.merge_users(f"visitor-{n}", f"account-{n}"),
        "EraseUser, 1,000 rows": lambda n: client.erase_user(f"account-{n}"),
    }


def _build_catalogue_calls(site: Site) -> Calls:
    client = site.client

    def ids(number: int) -> list[str]:
        return [f"new-{number}-{index}" for index in range(LARGE_COUNT)]

    return {
        "GetItem": lambda _: client.get_item(site.pick_item()),
        "BatchGetItems, 1,000": lambda _: client.get_items(site.items[:LARGE_COUNT]),
        "ListItems, 1,000": lambda _: list(islice(client.list_items(), LARGE_COUNT)),
        "BatchGetTags": lambda _: client.get_tags(site.tags[:100]),
        "ListTags, 1,000": lambda _: list(islice(client.list_tags(), LARGE_COUNT)),
        "CompleteTag": lambda _: client.complete_tag(site.pick_tag()[:2]),
        "WriteItems": lambda n: client.write_items([Item(id=f"new-{n}-0", tags=[ItemTag(name=site.pick_tag())])]),
        "WriteItems, 1,000": lambda n: client.write_items(Item(id=id, tags=[ItemTag(name=f"a{n}")]) for id in ids(n)),
        "WriteTags": lambda n: client.write_tags([TagChange(name=f"b{n}")]),
        "MergeTags, 1,000 items": lambda n: client.merge_tags([f"a{n}"], f"b{n}"),
        "DeleteTags, 1,000 items": lambda n: client.delete_tags([f"b{n}"]),
        "DeleteItems, 1,000": lambda n: client.delete_items(ids(n)),
    }


def _build_page_calls(site: Site, origin: str) -> Calls:
    client = site.client
    numbers = count()

    def text() -> str:
        return " ".join(site.pick_tag() for _ in range(200))

    return {
        "EditDictionary": lambda _: client.add_to_dictionary(site.pick_tag()),
        "WritePages": lambda n: client.write_pages([Page(id=f"page-{n}", text=text())]),
        "WritePages, 100": lambda _: client.write_pages(Page(id=f"p{next(numbers)}", text=text()) for _ in range(100)),
        "SubmitDocuments": lambda n: client.submit_documents([Document(id=f"document-{n}", text=text())]),
        "SubmitUrls": lambda n: client.submit_urls([f"{origin}/{n}"]),
        "BatchGetPageReports": lambda n: client.get_page_reports([f"{origin}/{n}"]),
        "ListPageReports": lambda _: list(islice(client.list_page_reports(), 100)),
        "CreateFeeds": lambda n: client.create_feeds([f"{origin}/{n}.xml"]),
        "ListFeeds": lambda _: list(client.list_feeds()),
        "PollFeeds": lambda n: client.poll_feeds([f"{origin}/{n}.xml"]),
        "DeleteFeeds": lambda n: client.delete_feeds([f"{origin}/{n}.xml"]),
        "SuggestTags": lambda _: client.suggest_tags(text()),
        "GetPageTags": lambda n: client.get_page_tags(f"page-{n}"),
        "ListUncertainTags": lambda _: list(islice(client.list_uncertain_tags(), 100)),
        "ReviewTags": lambda n: client.confirm_tags(f"page-{n}", site.pick_tag()),
        "ListReviewedTags": lambda _: list(client.list_reviewed_tags()),
        "ListDictionary": lambda _: list(islice(client.list_dictionary(), 100)),
        "ListTopics": lambda _: client.list_topics(),
        "GetTagger": lambda _: client.get_tagger(),
        "RetagPages": lambda n: client.retag_pages([f"page-{n}"]),
    }


def _build_admin_calls(site: Site) -> Calls:
    client = site.client
    keys = []
    job = next(site.client.list_jobs()).id
    return {
        "GetSiteSettings": lambda _: client.get_site_settings(),
        "GetStatus": lambda _: client.get_status(),
        "GetMetrics": lambda _: client.get_metrics(),
        "ListJobs": lambda _: list(client.list_jobs()),
        "GetJob": lambda _: client.get_job(job),
        "ListModelVersions": lambda _: client.list_model_versions(),
        "GetCaller": lambda _: client.get_caller(),
        "CreateToken": lambda _: client.create_token(site.pick_user()),
        "CreateKey": lambda _: keys.append(client.create_key("benchmark", "read").key.id),
        "ListKeys": lambda _: client.list_keys(),
        "RevokeKey": lambda n: client.revoke_key(keys[n]),
    }
