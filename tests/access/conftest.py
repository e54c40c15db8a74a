import ssl
from contextlib import ExitStack
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest
import trustme

from lineartag.client import Item, ItemTag
from servers import accepts_connections, prepare_servers, run_server, write_postgres_file
from support import Stack, wait_until


@pytest.fixture(scope="package")
def locked(tmp_path_factory):
    """A stack with two recommender workers and external databases, in which every server accepts only TLS.

    Its extra attributes are `ca` (the CA certificate's path), `postgres` (the server's process) and `https` (a
    factory of connections to the web service).
    """
    directory = tmp_path_factory.mktemp("locked")
    ca_path = directory / "ca.pem"
    pem_path = directory / "server.pem"
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_path)
    authority.issue_cert("127.0.0.1", "recs.example").private_key_and_cert_chain_pem.write_to_path(pem_path)
    urls, commands = prepare_servers(directory)
    write_postgres_file(directory / "postgres", "server.pem", pem_path.read_bytes())
    write_postgres_file(directory / "postgres", "pg_hba.conf", b"hostssl all all 127.0.0.1/32 scram-sha-256")
    postgres_options = ["--ssl=on", "--ssl_cert_file=server.pem", "--ssl_key_file=server.pem", "--fsync=off"]
    redis_options = ["--port", 0, "--tls-port", urlsplit(urls.redis_url).port, "--tls-auth-clients", "no"]
    redis_options += ["--tls-cert-file", pem_path, "--tls-key-file", pem_path]
    settings = {
        "postgres_url": f"{urls.postgres_url}?sslmode=verify-full&sslrootcert={ca_path}",
        "redis_url": f"{urls.redis_url.replace('redis:', 'rediss:')}?ssl_ca_certs={ca_path}",
        "tls_cert": pem_path,
        "tls_key": pem_path,
        "tls_ca": ca_path,
    }
    stack = Stack(directory / "home", recommender_workers=2, **settings)
    with ExitStack() as cleanup:
        cleanup.enter_context(run_server(commands["redis"], *redis_options))
        stack.postgres = cleanup.enter_context(run_server(commands["postgres"], *postgres_options))
        wait_until(lambda: accepts_connections(settings["postgres_url"]))
        cleanup.enter_context(stack.running())
        stack.ca = ca_path
        ssl_context = ssl.create_default_context(cafile=ca_path)
        stack.https = lambda: HTTPSConnection(stack.web_url.removeprefix("https://"), context=ssl_context)
        items = [Item(id=name, title=name.title(), tags=[ItemTag(name="film")]) for name in ("alien", "brazil", "cube")]
        stack.client.write_items([*items, Item(id="draft", title="Unannounced", hidden=True)])
        stack.client.rate("bob", "alien", 5)
        wait_until(lambda: (stack.home / "lineartag.log").read_text().count("Serving model version") >= 2)
        yield stack


@pytest.fixture
def connect(locked):
    """A factory of clients for `locked`, which are closed after the test."""
    with ExitStack() as cleanup:
        yield lambda key: cleanup.enter_context(locked.connect(key))
