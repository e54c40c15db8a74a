"""Checks the authorisation of every RPC that the server lists, and of every route of the web service."""

import asyncio
import json
import re
from contextlib import closing, suppress

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from lineartag.runtime.settings import Settings
from lineartag.v1.wire import list_services
from lineartag_web.app import create_app
from support import AuthenticatedChannel

METHODS = {method.name: method for service in list_services() for method in service.methods}
# These expose no data.
PUBLIC_SERVICE = "grpc.health.v1.Health"
PUBLIC_ROUTES = {"/", "/operator", "/health", "/static"}
READ_PREFIXES = ("Get", "BatchGet", "List", "Recommend", "BatchRecommend", "Rank", "Browse", "Search", "Explain")
READ_PREFIXES += ("Predict", "Preview", "Suggest", "Complete", "Export", "CreateToken")
ADMIN_METHOD_PATTERN = re.compile("Key|Job|Model|Feeds|Dictionary|Topics|Tagger|Retag|Review|ListUsers|Status")
CATALOGUE_METHODS = {"RecommendForVisitor", "GetItem", "BatchGetItems", "BatchGetTags", "ListTags", "CompleteTag"}
MALFORMED_REQUEST = b"\xff"  # An authorised call fails with INVALID_ARGUMENT, so it has no side effects.


@pytest.fixture
def channel(locked):
    channel_credentials = grpc.ssl_channel_credentials(locked.ca.read_bytes())
    with grpc.secure_channel(locked.client.address, channel_credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def get_status_code(channel, method, secret, body=MALFORMED_REQUEST):
    metadata = [("authorization", f"Bearer {secret}")] if secret else []
    call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    replies = call(iter([body]), timeout=30, metadata=metadata)
    with suppress(grpc.RpcError):
        list(replies)
    return replies.code().name


def list_allowed_methods(channel, secret):
    codes = {name: get_status_code(channel, method, secret) for name, method in METHODS.items()}
    assert set(codes.values()) <= {"INVALID_ARGUMENT", "PERMISSION_DENIED"}
    return {name for name, code in codes.items() if code == "INVALID_ARGUMENT"}


def test_every_rpc_except_health_requires_a_valid_key(locked, channel):
    descriptors = ProtoReflectionDescriptorDatabase(AuthenticatedChannel(channel, locked.metadata))
    names = set(descriptors.get_services()) - {PUBLIC_SERVICE}
    pool = DescriptorPool(descriptors)
    methods = [method for name in names for method in pool.FindServiceByName(name).methods]
    assert {method.name for method in methods} == {*METHODS, "ServerReflectionInfo"}
    for secret in (None, "guess", locked.owner_key[:-40] + "0" * 40):
        assert {get_status_code(channel, method, secret, b"") for method in methods} == {"UNAUTHENTICATED"}


def test_each_scope_allows_only_its_methods(locked, channel):
    read = list_allowed_methods(channel, locked.client.create_key("reader", "read").secret)
    write = list_allowed_methods(channel, locked.client.create_key("writer", "write").secret)
    assert {"Recommend", "GetProfile"} < read < write < list_allowed_methods(channel, locked.owner_key) == set(METHODS)
    assert {"WriteFeedback", "EditProfile", "WriteItems", "SubmitUrls", "EraseUser"} < write
    assert [name for name in read if not name.startswith(READ_PREFIXES)] == []
    assert [name for name in write if ADMIN_METHOD_PATTERN.search(name)] == []


def test_token_is_limited_to_the_catalogue_and_its_user(locked, channel):
    default_methods = list_allowed_methods(channel, locked.client.create_token("ann").token)
    read_only = list_allowed_methods(channel, locked.client.create_token("ann", read_only=True).token)
    page_methods = list_allowed_methods(channel, locked.client.create_token("ann", may_add_pages=True).token)
    assert read_only == {name for name in default_methods if name.startswith(READ_PREFIXES)}
    assert page_methods - default_methods == {"SubmitUrls", "BatchGetPageReports", "GetPageTags"}
    assert not default_methods & {"CreateToken", "MergeUsers", "EraseUser", "BatchRecommend"}

    token = locked.client.create_token("ann").token
    for name in default_methods - CATALOGUE_METHODS - {"GetCaller", "GetSiteSettings"}:
        request_type = GetMessageClass(METHODS[name].input_type)
        if hasattr(request_type(), "feedback"):
            request = request_type(feedback=[{"user_id": "ann"}, {"user_id": "bob"}])
        else:
            request = request_type(user_id="bob")
        assert get_status_code(channel, METHODS[name], token, request.SerializeToString()) == "PERMISSION_DENIED", name


def test_every_route_except_static_files_requires_a_valid_key(locked):
    async def list_routes():
        app = create_app(Settings(address=locked.client.address))
        return {(route.method, route.resource.canonical) for route in app.router.routes() if route.method != "HEAD"}

    protected_routes = [(method, path) for method, path in asyncio.run(list_routes()) if path not in PUBLIC_ROUTES]
    assert len(protected_routes) >= len(METHODS)
    with closing(locked.https()) as connection:
        for method, path in protected_routes:
            for headers in ({}, {"Authorization": "Bearer guess"}):
                connection.request(method, path, b"{}", {"Content-Type": "application/json"} | headers)
                assert json.load(connection.getresponse())["error"]["code"] == 401, path
