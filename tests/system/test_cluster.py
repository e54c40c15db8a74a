"""A deployment whose profiles are on a Redis Cluster of three nodes."""

import subprocess
from contextlib import ExitStack, suppress

import pytest
import redis

from lineartag.client import Feedback, Item, ItemTag
from lineartag.errors import InvalidInputError, UnavailableError
from lineartag.runtime.ports import find_free_port
from lineartag.runtime.settings import Settings
from lineartag.stack.binaries import install_binaries
from lineartag.storage.store import Store
from support import Stack, wait_until

USERS = [f"user-{index}" for index in range(30)]
SLOT_COUNT = 2**14


class ClusterNode:
    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port(0)
        self.bus_port = find_free_port(0)
        self.client = redis.Redis("127.0.0.1", self.port)
        self.start()

    def start(self):
        options = f"--bind 127.0.0.1 --port {self.port} --cluster-port {self.bus_port} --cluster-enabled yes"
        command = [install_binaries(print) / "valkey-server", *options.split()]
        self.process = subprocess.Popen(command, cwd=self.directory)
        wait_until(self.read_cluster_info)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def read_cluster_info(self):
        with suppress(redis.ConnectionError):
            return self.client.cluster("info")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with ExitStack() as cleanup:
        nodes = []
        for index in range(3):
            node = ClusterNode(tmp_path_factory.mktemp("node"))
            nodes.append(node)
            cleanup.callback(node.stop)
            node.client.cluster("addslotsrange", SLOT_COUNT * index // 3, SLOT_COUNT * (index + 1) // 3 - 1)
            node.client.cluster("meet", "127.0.0.1", nodes[0].port, nodes[0].bus_port)
        wait_until(lambda: all(node.read_cluster_info()["cluster_state"] == "ok" for node in nodes))
        yield nodes


@pytest.fixture(scope="module")
def site(nodes, new_servers, tmp_path_factory):
    urls = new_servers()
    urls |= {"broker_url": urls["redis_url"], "redis_url": f"redis://127.0.0.1:{nodes[0].port}"}
    stack = Stack(tmp_path_factory.mktemp("cluster"), redis_cluster=True, **urls)
    with stack.running():
        tags = ("soup", "mars", "jazz")
        stack.client.write_items(Item(id=f"{tag}-{n}", tags=[ItemTag(name=tag)]) for tag in tags for n in range(5))
        stack.client.write_feedback(Feedback(user_id=user, item_id="soup-0", value=5) for user in USERS)
        for user in USERS:
            stack.client.block_tag(user, "jazz")
        yield stack


def check_recommendations(site):
    """Assert that each reply is correct, even if other calls fail. Return whether all succeeded and are up to date."""
    replies = []
    for user in USERS:
        with suppress(UnavailableError):
            reply = site.client.recommend(user, 20)
            replies.append(reply)
            assert not reply.new_user
            assert {entry.item.id[:4] for entry in reply.recommendations} == {"soup", "mars"}
    return len(replies) == len(USERS) and not any(reply.learning for reply in replies)


def test_profiles_are_spread_over_the_nodes_and_published(site, nodes):
    site.run("train", "--wait")
    wait_until(lambda: check_recommendations(site))
    assert site.wait_for_weights(USERS[0])["soup"] > 0
    counts = [len(node.client.keys("*:user:*")) for node in nodes]
    assert sum(counts) == len(USERS)
    assert min(counts) > 0
    assert [reply.user_id for reply in site.client.recommend_for_each(USERS)] == USERS
    assert site.run_json("status")["problems"] == []
    assert 'lineartag_database_up{database="redis"} 1' in site.run("metrics").stdout


@pytest.mark.parametrize("index", range(3))
def test_a_flushed_node_is_rebuilt_and_no_user_is_treated_as_new(site, nodes, index):
    nodes[index].client.flushall()
    wait_until(lambda: check_recommendations(site))


def test_a_node_that_restarts_from_a_stale_snapshot_is_rebuilt(site, nodes):
    for user in USERS:
        site.client.reset_tag(user, "jazz")
    nodes[0].client.save()
    for user in USERS:
        site.client.block_tag(user, "jazz")
    nodes[0].stop()
    nodes[0].start()
    wait_until(lambda: check_recommendations(site))


def test_a_wrong_redis_cluster_setting_is_reported(site):
    for url, is_cluster in ((site.get_url("redis"), False), (site.get_url("broker"), True)):
        settings = Settings(site.get_url("postgres"), url, is_cluster, site.get_url("broker"))
        with Store(settings) as store, pytest.raises(InvalidInputError, match="redis_cluster"):
            store.redis.ping()
