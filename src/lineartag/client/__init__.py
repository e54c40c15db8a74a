"""The typed Python client of the gRPC API.

The distribution `lineartag-client` contains this package and the modules that clients/python/hatch_build.py lists.
They may use only the dependencies in clients/python/pyproject.toml, at their minimum versions.
"""

from lineartag.client.access import AccessMixin
from lineartag.client.catalogue import CatalogueMixin
from lineartag.client.intake import IntakeMixin
from lineartag.client.lists import ListsMixin
from lineartag.client.operations import OperationsMixin
from lineartag.client.profiles import ProfilesMixin
from lineartag.client.tagging import TaggingMixin
from lineartag.client.users import UsersMixin
from lineartag.v1.catalogue_pb2 import TagChange
from lineartag.v1.resources_pb2 import AttributeCondition, Feedback, Filter, Item, ItemTag, Page, Profile, ProfileEdit

__all__ = [
    "AttributeCondition",
    "Client",
    "Feedback",
    "Filter",
    "Item",
    "ItemTag",
    "Page",
    "Profile",
    "ProfileEdit",
    "TagChange",
]


class Client(
    ListsMixin, ProfilesMixin, UsersMixin, CatalogueMixin, IntakeMixin, TaggingMixin, OperationsMixin, AccessMixin
):
    """A thread-safe client with one gRPC connection. It is a context manager, which closes the connection.

    Methods take and return the protobuf messages of `lineartag.v1`, and raise the exceptions of `lineartag.errors`.
    A parameter that takes several strings also takes one string, as a single value. A method that returns an iterator
    requests each page when the iteration reaches it.
    """
