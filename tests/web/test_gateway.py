"""The API as JSON over HTTP."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest
from google.protobuf.json_format import ParseDict

from lineartag.v1.recommender_pb2 import RecommendResponse
from lineartag.v1.wire import STATUS_CODES, list_services
from lineartag_web.error_responses import HTTP_STATUSES
from lineartag_web.gateway import MAX_BODY_BYTES

API = "/lineartag.v1.RecommenderService"
RATING = {"feedback": [{"userId": "mallory", "itemId": "alien", "value": 1}]}


@pytest.fixture
def send_request(stack):
    def send_request(path, body=None, method="POST", headers=()):
        with closing(HTTPConnection(stack.web_url.removeprefix("http://"))) as connection:
            content = json.dumps(body).encode() if isinstance(body, dict) else body
            default_headers = {"Content-Type": "application/json", "Authorization": f"Bearer {stack.key}"}
            connection.request(method, path, content, default_headers | dict(headers))
            response = connection.getresponse()
            content = response.read()
        response.text = content.decode()
        response.json = json.loads(content) if response.headers.get_content_type() == "application/json" else None
        return response

    return send_request


def test_reply_matches_grpc_with_either_field_naming(stack, send_request):
    expected = stack.client.recommend("demo", 3).recommendations
    for request in ({"userId": "demo", "pageSize": 3}, {"user_id": "demo", "page_size": 3}):
        reply = send_request(f"{API}/Recommend", request).json
        assert ParseDict(reply, RecommendResponse()).recommendations == expected
        assert reply["newUser"] is False


def test_every_method_of_every_service_has_a_route(send_request):
    for service in list_services():
        for method in service.methods:
            error = send_request(f"/{service.full_name}/{method.name}", {"nonsense": 1}).json["error"]
            assert error["message"].startswith(f"The body is not a {method.input_type.name}.")


def test_prometheus_reads_the_metrics_with_a_read_key(stack, send_request):
    response = send_request(
        "/metrics",
        method="GET",
        headers={"Authorization": f"Bearer {stack.client.create_key('prometheus', 'read').secret}"},
    )
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "# TYPE lineartag_" in response.text


def test_error_response_has_its_status_and_field_violation(send_request):
    rows = [{"userId": "ann", "itemId": "alien", "value": value} for value in (4, 11)]
    response = send_request(f"{API}/WriteFeedback", {"feedback": rows})
    assert (response.status, response.json["error"]["status"]) == (400, "INVALID_ARGUMENT")
    assert response.json["error"]["details"][0]["fieldViolations"][0]["field"].startswith("feedback[1]")
    assert send_request(f"{API}/GetProfile", {"userId": "ann"}).status == 404
    outdated = send_request(f"{API}/EditProfile", {"userId": "demo", "visibleOnly": True, "etag": "old"})
    assert (outdated.status, outdated.json["error"]["status"]) == (409, "ABORTED")
    assert set(STATUS_CODES.values()) <= HTTP_STATUSES.keys()


@pytest.mark.parametrize(
    "body",
    [
        *(b"{", b"null", b"[]", b"\xff", b'{"pageSize": 1e99}', b'{"options": 3}'),
        *(b'{"userId": "\\ud800"}', b'{"\\ud800": 1}', b'{"userId": "\xff"}', b'{"options":' * 100_000),
    ],
    ids=range(10),
)
def test_malformed_body_gets_a_short_error(send_request, body):
    response = send_request(f"{API}/BrowseItems", body)
    assert (response.status, response.json["error"]["status"]) == (400, "INVALID_ARGUMENT")
    assert len(response.json["error"]["message"]) < 600


def test_wrong_paths_methods_and_sizes_are_refused_as_json(send_request):
    assert send_request(f"{API}/Recomend", {}).json["error"]["status"] == "NOT_FOUND"
    assert send_request("/static/../app.py", method="GET").status in (403, 404)
    assert send_request(f"{API}/Recommend", method="GET").headers["Allow"] == "POST"
    assert send_request(f"{API}/Recommend", b" " * (MAX_BODY_BYTES + 1)).json["error"]["code"] == 413


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        *(({"Authorization": value}, 401) for value in ("", " ", "Bearer", "Bearer ", "Basic YTpi", "Bearer é")),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_cross_origin_and_unauthenticated_requests_change_nothing(stack, send_request, headers, status):
    assert send_request(f"{API}/WriteFeedback", RATING, headers=headers).status == status
    assert stack.client.recommend("mallory").new_user


@pytest.mark.parametrize("host", ["localhost:8080", "[::1]:8080", "127.0.0.1"])
def test_our_own_origin_is_served(send_request, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert send_request(f"{API}/Recommend", {"userId": "demo"}, headers=headers).status == 200


@pytest.mark.parametrize("path", ["/", "/operator", "/static/lib/api.js", "/none"])
def test_every_reply_forbids_framing_and_other_sites_files(send_request, path):
    headers = send_request(path, method="GET").headers
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(headers["Content-Security-Policy"].split("; "))
    assert "Access-Control-Allow-Origin" not in headers
