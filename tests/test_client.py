import inspect
import re
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import grpc
import pytest

from lineartag.client import Client, Filter, connection
from lineartag.errors import UnavailableError


def test_call_cancelled_by_server_raises_unavailable():
    server = grpc.server(ThreadPoolExecutor(1))
    cancel = grpc.unary_unary_rpc_method_handler(lambda request, context: context.cancel())
    server.add_registered_method_handlers("lineartag.v1.RecommenderService", {"Recommend": cancel})
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with Client(f"127.0.0.1:{port}") as client, pytest.raises(UnavailableError):
            client.recommend("ann")
    finally:
        server.stop(None)


def find_string_list_parameters():
    """Yield (method name, parameter name) for each parameter of Client that takes several strings."""
    for method_name, method in inspect.getmembers(Client, inspect.isfunction):
        for parameter in inspect.signature(method).parameters.values():
            if not method_name.startswith("_") and STRING_LIST.search(str(parameter.annotation)):
                yield method_name, parameter.name


def capture_request(method_name, **arguments):
    """Call a method of Client, with placeholders for its other required parameters, and return its first request."""

    class RequestCaptured(Exception):  # noqa: N818
        pass

    def capture_call(channel, method, request):
        raise RequestCaptured(request)

    with patch.object(connection._AuthenticatedChannel, "_call", capture_call), Client("127.0.0.1:1") as client:
        method = getattr(client, method_name)
        for name, parameter in inspect.signature(method).parameters.items():
            if parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                arguments.setdefault(name, "popular" if parameter.annotation is not int else 1)
        with pytest.raises(RequestCaptured) as captured:
            list(method(**arguments))
    return captured.value.args[0]


STRING_LIST = re.compile(r"(Iterable|Sequence|Collection|list|set|tuple)\[str")
STRING_LIST_PARAMETERS = list(find_string_list_parameters())
FILTER_LISTS = [field.name for field in Filter.DESCRIPTOR.fields if field.is_repeated and not field.message_type]
METHODS_WITH_OPTIONS = [
    name
    for name, method in inspect.getmembers(Client, inspect.isfunction)
    if "options" in inspect.signature(method).parameters
]


def test_introspection_finds_the_parameters():
    assert {("retag_pages", "items"), ("submit_urls", "urls"), ("write_items", "fields")} < set(STRING_LIST_PARAMETERS)
    assert {"recommend", "preview"} < set(METHODS_WITH_OPTIONS)


@pytest.mark.parametrize(("method_name", "parameter_name"), STRING_LIST_PARAMETERS)
def test_one_string_is_one_value(method_name, parameter_name):
    other_arguments = {"items": []} if method_name == "write_items" else {}
    expected = capture_request(method_name, **other_arguments, **{parameter_name: ["407"]})
    assert '"407"' in str(expected)
    assert capture_request(method_name, **other_arguments, **{parameter_name: "407"}) == expected


@pytest.mark.parametrize("field", FILTER_LISTS)
def test_one_string_is_one_value_in_a_filter(field):
    expected = Filter(**{field: ["407"]})
    assert capture_request("list_items", **{field: "407"}).filter == expected
    for method_name in METHODS_WITH_OPTIONS:
        assert capture_request(method_name, filter={field: "407"}).options.filter == expected


def test_one_state_name_is_one_state():
    assert len(capture_request("list_page_reports", states="INTAKE_STATE_FAILED").states) == 1


def test_every_public_method_documents_its_parameters():
    for name, method in inspect.getmembers(Client, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            assert method.__doc__, name
            arguments_section = inspect.getdoc(method).partition("Args:\n")[2].partition("\n\n")[0]
            documented_names = re.findall(r"(?m)^    \**(\w+): ", arguments_section)
            assert ["self", *documented_names] == list(inspect.signature(method).parameters), name
