"""A broker that is shared with another Celery app, fails over, drops connections or needs TLS."""

import pytest
import trustme
from kombu import Connection, pools

from lineartag.runtime.ports import find_free_port
from lineartag.runtime.settings import Settings
from lineartag.storage.store import Store
from lineartag_trainer import broker
from lineartag_trainer.revocations import parse_revoked_ids
from servers import ValkeyServer
from support import wait_until

from .helpers import create_celery_client, load_ratings, wait_for_end

TRAINER_PROCESSES = ("trainer", "trainer-profiles", "trainer-jobs")


def list_pids(site):
    return [site.get_pid(name) for name in TRAINER_PROCESSES]


def test_another_apps_unacknowledged_task_is_not_delivered_again(site_store, managed_broker, app):
    app.send_task("other.delayed", queue="other", ignore_result=True)
    client = managed_broker.primary.client
    with Connection(managed_broker.primary.url) as other_worker:
        message = other_worker.default_channel.basic_get("other")
        client.zadd("unacked_index", {message.delivery_tag: client.time()[0] - 600})  # It was fetched 10 minutes ago.
        with broker.create_app(site_store, results=False).connection() as connection:
            connection.default_channel.qos.restore_visible()
        assert client.llen("other") == 0
        message.ack()


def test_another_apps_broadcasts_do_not_reach_the_workers(site, site_store, app):
    pids = list_pids(site)
    app.control.shutdown()
    assert app.control.ping(timeout=0.5) == []
    assert wait_for_end(site_store, site.client.refit_model(force=True).id).state == "succeeded"
    assert list_pids(site) == pids


def fail_over(managed_broker):
    primary = managed_broker.primary
    primary.fail_over_to(managed_broker.replica)
    managed_broker.primary = managed_broker.replica
    managed_broker.replica = primary
    managed_broker.proxy.switch_target(managed_broker.primary.url)


def drop_connections(managed_broker):
    managed_broker.proxy.blackhole_connections()


@pytest.mark.parametrize("inject_fault", [fail_over, drop_connections])
def test_profiles_jobs_and_revocations_resume_without_a_restart(site, site_store, managed_broker, inject_fault):
    load_ratings(site)
    pids = list_pids(site)
    pools.reset()  # This process's own connections have no timeouts.
    inject_fault(managed_broker)
    site.client.rate(inject_fault.__name__, "0", 5)
    job_id = site.client.refit_model(force=True).id
    assert site.wait_for_weights(inject_fault.__name__)
    with create_celery_client(site) as app:
        assert app.AsyncResult(job_id).get(timeout=60)["published"]

        def is_revocation_recorded():
            app.control.revoke(inject_fault.__name__)
            key = site_store.redis.prefix + "revoked_tasks"
            return managed_broker.primary.client.zscore(key, inject_fault.__name__)

        wait_until(is_revocation_recorded)
    assert list_pids(site) == pids
    assert wait_for_end(site_store, job_id).attempts == 1


@pytest.mark.parametrize("payload", [b"", b"[]", b'{"body": "?"}', b'{"body": "e30="}', b"\xff"])
def test_a_control_message_that_is_not_a_revocation_is_ignored(payload):
    assert parse_revoked_ids(payload) == []


def test_the_broker_url_takes_celerys_spelling_of_ssl_cert_reqs(new_servers, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    port = find_free_port(0)
    options = f"--tls-port {port} --tls-auth-clients no --tls-cert-file server.pem --tls-key-file server.pem".split()
    url = f"rediss://127.0.0.1:{port}/0?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={tmp_path / 'ca.pem'}"
    with ValkeyServer(tmp_path, *options), Store(Settings(broker_url=url, **new_servers())) as store:
        with broker.create_app(store, results=True) as app:
            app.send_task(broker.REBUILD, queue="tls", ignore_result=True)
            app.backend.mark_as_revoked("job")
            assert app.backend.get_state("job") == "REVOKED"
        with broker.connect_redis(store).client() as client:
            assert client.llen("tls") == 1
