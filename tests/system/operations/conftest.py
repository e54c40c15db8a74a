import pytest

from support import Stack


@pytest.fixture(scope="package")
def site(new_servers, tmp_path_factory):
    """One stack for all these tests, whose crawler may fetch from this host."""
    with Stack(tmp_path_factory.mktemp("operations"), private_hosts="127.0.0.1", **new_servers()).running() as stack:
        yield stack
