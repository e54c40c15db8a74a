"""A stack on servers like a provider's: Postgres behind PgBouncer, and a Redis pair behind one endpoint."""

from contextlib import ExitStack, contextmanager

from disks import mount_tmpfs
from faults.cluster import FaultTestCluster
from proxies import TcpProxy
from servers import PGBOUNCER, PgBouncer, ValkeyServer


class ProxiedCluster(FaultTestCluster):
    """Attributes: `proxies` by server name, `pgbouncer` if it is installed, and `primary` and `replica`."""

    def switch_primary(self):
        """Promote the replica, and point the endpoints at it."""
        self.primary.fail_over_to(self.replica)
        self.primary, self.replica = self.replica, self.primary
        for name in ("redis", "broker", "audit"):
            self.proxies[name].switch_target(self.primary.url)


@contextmanager
def start_proxied_cluster(directory, rating_count, postgres_url):
    with ExitStack() as cleanup:
        enter = cleanup.enter_context
        disk = directory / "redis-disk"
        has_disk = enter(mount_tmpfs(disk))
        primary = enter(ValkeyServer(disk / "first"))
        replica = enter(ValkeyServer(disk / "second"))
        replica.replicate(primary)
        pgbouncer = PGBOUNCER and enter(PgBouncer(directory / "pgbouncer", postgres_url, default_pool_size=80))
        proxies = {name: enter(TcpProxy(primary.url)) for name in ("redis", "broker", "audit")}
        proxies["postgres"] = enter(TcpProxy(pgbouncer.url if pgbouncer else postgres_url))

        urls = {f"{name}_url": proxies[name].url for name in ("postgres", "redis", "broker")}
        cluster = ProxiedCluster(directory / "home", rating_count, **urls)
        cluster.audit_urls = {"postgres_url": postgres_url, "redis_url": proxies["audit"].url}
        cluster.disk = disk if has_disk else None
        cluster.primary = primary
        cluster.replica = replica
        cluster.pgbouncer = pgbouncer
        cluster.proxies = proxies
        yield enter(cluster.running_with_data())
