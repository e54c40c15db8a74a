"""Runs the commands, settings and health checks of compose.yaml as local processes.

The container engine is simulated: each volume is a directory, and each service's address is a loopback port.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import yaml

from lineartag.client import Client, Page
from lineartag.errors import UnauthenticatedError
from lineartag.runtime.ports import find_free_port
from lineartag.stack.supervisor import SERVICE_MODULES
from servers import prepare_servers, run_server
from support import wait_until

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
APPLICATION_SERVICES = [name for name, service in SERVICES.items() if "build" in service and name != "secrets"]
REPLICA_COUNTS = dict.fromkeys(APPLICATION_SERVICES, 2) | {"crawler": 1, "web": 1}
VARIABLE_PATTERN = re.compile(r"\$\{(\w+):-([^${}]*)\}")


class Container:
    """A compose service as a local process. `hosts` maps addresses to local ones, and `shell` has its variables."""

    def __init__(self, name, directory, hosts, shell):
        self.service = SERVICES[name]
        self.hosts = hosts
        self.shell = shell
        mounts = [volume.split(":") for volume in self.service["volumes"]]
        self.mounts = {"/data": directory / name} | {target: directory / source for source, target, *_ in mounts}
        for path in self.mounts.values():
            path.mkdir(exist_ok=True)
        variables = {"LINEARTAG_HOME": "/data"} | self.service.get("environment", {})
        values = {key: shell.get(key) if value is None else self.localize(value) for key, value in variables.items()}
        self.environment = {key: value for key, value in values.items() if value}
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"

    def localize(self, text):
        while VARIABLE_PATTERN.search(text):
            text = VARIABLE_PATTERN.sub(lambda match: self.shell.get(match[1], match[2]), text)
        for container_address, local_address in self.hosts.items():
            text = text.replace(container_address, local_address)
        return re.sub(f"^({'|'.join(self.mounts)})", lambda match: str(self.mounts[match[0]]), text)

    def start(self, *command, **options):
        arguments = [self.localize(argument) for argument in command or self.service["command"]]
        return subprocess.Popen(arguments, env=self.environment, cwd=self.mounts["/data"], text=True, **options)

    def run(self, *command):
        with self.start(*command, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
        assert process.returncode == 0, command
        return output.strip()


def stop_processes(processes):
    for process in processes:
        process.terminate()
    for process in processes:
        process.wait()


def recommend_over_http(web_url, secret):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {secret}"} if secret else {})
    request = Request(f"{web_url}/lineartag.v1.RecommenderService/Recommend", b'{"userId": "ann"}', headers)
    with build_opener(ProxyHandler({})).open(request) as response:
        return [entry["item"]["id"] for entry in json.load(response)["recommendations"]]


def test_services_start_unordered_require_keys_and_survive_replica_loss(tmp_path):
    web_port = find_free_port(0)
    hosts = {}
    shell = {"LINEARTAG_WEB_PORT": str(web_port), "LINEARTAG_RECOMMENDER_WORKERS": "1", "LINEARTAG_REFIT_MINUTES": "0"}
    Container("secrets", tmp_path, hosts, shell).run()
    urls, commands = prepare_servers(tmp_path / "secrets")
    redis_port = urlsplit(urls.redis_url).port
    grpc_ports = [find_free_port(0), find_free_port(0)]
    hosts["postgres:5432"] = f"127.0.0.1:{urlsplit(urls.postgres_url).port}"
    hosts |= {"redis:6379": f"127.0.0.1:{redis_port}", "recommender:50051": f"127.0.0.1:{grpc_ports[0]}"}
    redis = Container("redis", tmp_path, hosts, shell)
    settings_path = tmp_path / "secrets" / "settings.toml"
    settings_path.write_text(redis.localize(settings_path.read_text()))

    containers = {
        (name, replica): Container(name, tmp_path, hosts, shell)
        for name in APPLICATION_SERVICES
        for replica in range(REPLICA_COUNTS[name])
    }
    containers["web", 0].environment["LINEARTAG_WEB_PORT"] = str(web_port)
    for replica, port in enumerate(grpc_ports):
        containers["recommender", replica].environment["LINEARTAG_GRPC_PORT"] = str(port)
    with ExitStack() as cleanup:
        cleanup.enter_context(run_server(commands["postgres"], "--fsync=off"))
        valkey = commands["redis"]._replace(arguments=commands["redis"].arguments[:1])
        cleanup.enter_context(
            run_server(valkey, *map(redis.localize, redis.service["command"][1:]), "--port", redis_port)
        )
        processes = {key: container.start() for key, container in containers.items()}
        cleanup.callback(stop_processes, processes.values())

        recommender = containers["recommender", 0]
        wait_until(lambda: (tmp_path / "cache" / "owner.json").exists())
        with Client(hosts["recommender:50051"]) as anonymous, pytest.raises(UnauthenticatedError):
            wait_until(anonymous.get_status)
        web_url, _, token = recommender.run("lineartag", "link").partition("/#/?token=")
        first, second = (cleanup.enter_context(Client(f"127.0.0.1:{port}", key=token)) for port in grpc_ports)
        expected = {name: count for name, count in REPLICA_COUNTS.items() if name != "web"}
        wait_until(lambda: {row.name: row.process_count for row in second.get_status().services} == expected)
        checks = [
            containers[name, 0].start(*SERVICES[name]["healthcheck"]["test"][1:]) for name in APPLICATION_SERVICES
        ]
        assert [check.wait() for check in checks] == [0] * len(APPLICATION_SERVICES)
        assert [key.name for key in first.list_keys()] == ["owner"]

        first.write_pages([Page(id=name, text=f"All about {name}", tags=[name]) for name in ("mars", "soup")])
        second.rate("ann", "soup", 5)
        assert recommend_over_http(web_url, token) == ["mars"]
        with pytest.raises(HTTPError, match="401"):
            recommend_over_http(web_url, None)

        stop_processes([process for (_, replica), process in processes.items() if replica])
        first.rate("bob", "mars", 4)
        wait_until(lambda: not first.get_profile("bob").learning and not first.get_profile("ann").learning)
        first.write_pages([Page(id="news", text="A probe has landed on mars")])
        wait_until(lambda: first.get_item("news").page.state > 1)
        assert "news" in recommender.run("lineartag", "recommend", "bob")
        assert [key for key, process in processes.items() if process.poll() is None] == [
            (name, 0) for name in APPLICATION_SERVICES
        ]


def test_services_match_local_stack_and_web_mounts_no_secrets():
    assert set(APPLICATION_SERVICES) == set(SERVICE_MODULES)
    assert SERVICES["web"]["volumes"] == []
