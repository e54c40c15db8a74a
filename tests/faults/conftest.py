import os
import shutil

import pytest

from disks import mount_tmpfs
from faults.cluster import FaultTestCluster
from faults.proxied_cluster import start_proxied_cluster

RATING_COUNT = int(os.getenv("FAULT_RATINGS", "3000"))


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("faults")
    with mount_tmpfs(home) as has_disk, FaultTestCluster(home, RATING_COUNT).running_with_data() as cluster:
        cluster.disk = home if has_disk else None
        yield cluster
        log_directory = tmp_path_factory.mktemp("fault-logs")  # The tmpfs ends with the fixture.
        for path in home.glob("*.log*"):
            shutil.copy(path, log_directory)


@pytest.fixture
def proxied_cluster(tmp_path, new_servers):
    with start_proxied_cluster(tmp_path, RATING_COUNT, new_servers()["postgres_url"]) as cluster:
        yield cluster
