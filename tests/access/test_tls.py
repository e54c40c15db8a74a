"""A deployment that connects to gRPC, Postgres and Redis only with TLS."""

import pytest
import trustme
from celery import Celery
from kombu.exceptions import OperationalError

from lineartag.client import Client
from lineartag.errors import UnavailableError
from lineartag.runtime.settings import Settings
from lineartag.storage.store import Store
from support import Stack


@pytest.fixture
def untrusted_ca(tmp_path):
    path = tmp_path / "untrusted.pem"
    trustme.CA().cert_pem.write_to_path(path)
    return path


def test_profile_update_and_celery_job_work_over_tls(locked):
    locked.client.rate("dora", "cube", 5)
    locked.wait_for_weights("dora")
    locked.client.revoke_key(locked.client.create_key("revoked", "read").key.id)  # Its record shares the broker.
    broker_url = locked.run("url", "broker").stdout.strip()
    with Celery(broker=broker_url, backend=broker_url) as app:
        assert app.send_task("lineartag.refit", queue="lineartag").get(timeout=60)["users"] >= 2
    locked.run("health", "web")


def test_client_verifies_certificate_and_names_the_setting(locked, untrusted_ca, monkeypatch):
    def get_key_id(**options):
        with Client(locked.client.address, key=locked.owner_key, **options) as client:
            return client.get_caller().key_id

    for options, setting in (({}, "LINEARTAG_TLS"), ({"tls": True}, "tls_ca"), ({"tls_ca": untrusted_ca}, "tls_ca")):
        with pytest.raises(UnavailableError, match=setting):
            get_key_id(**options)
    monkeypatch.setenv("LINEARTAG_TLS_NAME", "recs.example")
    assert get_key_id(tls_ca=locked.ca)
    monkeypatch.setenv("LINEARTAG_TLS_NAME", "other.example")
    with pytest.raises(UnavailableError, match="tls_name"):
        get_key_id(tls_ca=locked.ca)


def test_database_certificates_are_verified(locked, untrusted_ca):
    postgres_url = locked.get_url("postgres")
    redis_url = locked.get_url("redis")
    with pytest.raises(UnavailableError, match="certificate verify failed"):
        Store(Settings(postgres_url=postgres_url.replace(str(locked.ca), str(untrusted_ca)), redis_url=redis_url))
    settings = Settings(postgres_url=postgres_url, redis_url=redis_url.partition("?")[0])
    with Store(settings) as store, pytest.raises(UnavailableError, match="certificate verify failed"):
        store.redis.ping()
    broker = Celery(broker=settings.celery_broker_url, set_as_current=False).connection()
    with broker, pytest.raises(OperationalError, match="certificate verify failed"):
        broker.ensure_connection(max_retries=0)


def test_up_rejects_certificate_without_its_key(untrusted_ca, tmp_path):
    stack = Stack(tmp_path, tls_cert=untrusted_ca, tls_key=untrusted_ca)
    assert "tls_cert and tls_key must be" in stack.run("up", status=1).stderr


def test_external_databases_are_not_supervised(locked):
    assert not {"postgres", "redis"} & locked.run_json("status")["processes"].keys()


def test_demo_does_not_load_sample_into_database_with_data(locked):
    assert "The sample was not loaded" in locked.run("up", "--detach", "--demo").stderr
