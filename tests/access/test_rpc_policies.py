"""Every method declares its access policy and thread pool with its handler."""

import pytest

from lineartag.runtime.credentials import Scope
from lineartag.v1.recommender_pb2 import RecommendRequest
from lineartag.v1.wire import list_services
from lineartag_recommender import rpc


def recommend(service, request: RecommendRequest):
    return b""


def test_every_method_of_the_proto_has_its_own_handler_and_a_policy():
    endpoints = rpc.load_endpoints()
    assert set(endpoints) == {method for service in list_services() for method in service.methods}
    assert len({endpoint.handler for endpoint in endpoints.values()}) == len(endpoints)
    assert {endpoint.policy.scope for endpoint in endpoints.values()} == set(Scope)


def test_handler_without_a_policy_fails_at_startup(monkeypatch):
    rpc.load_endpoints()
    monkeypatch.delitem(rpc._endpoints, RecommendRequest.DESCRIPTOR.full_name)
    rpc.rpc(recommend)  # The same as a bare `@rpc`.
    with pytest.raises(RuntimeError, match=r"No handler .* for Recommend$"):
        rpc.load_endpoints()


def test_second_handler_cannot_replace_a_policy():
    rpc.load_endpoints()
    with pytest.raises(RuntimeError, match="second handler"):
        rpc.rpc(Scope.READ)(recommend)
