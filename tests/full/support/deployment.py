"""Runs the containers of the Compose file and of the Helm chart as plain processes.

Each gets a loopback address of its own in place of its name, and folders in place of its volumes.
Commands, variables and ports stay as written, so a wrong one fails here as it would there.
"""

import json
import os
import random
import re
import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from support.broker import JAVA
from support.processes import Argument, Daemon, clean_environment
from support.tools import MINIO, REPOSITORY

type Document = dict[str, Any]

DEPLOY = REPOSITORY / "deploy"
HOST = re.compile(r"(?<![\w.-])[\w.-]+(?=:\d{4})|(?<=/dev/tcp/)[\w.-]+")


@cache
def tools() -> Path:
    return Path(subprocess.check_output([DEPLOY / "tools/install"], text=True).strip())


def read_yaml(text: str) -> list[Document]:
    script = "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(sys.stdin))))"
    printed = subprocess.check_output(
        [tools() / "python/bin/python", "-c", script], input=text, text=True
    )
    return [document for document in json.loads(printed) if document]


def image_entrypoint() -> list[str]:
    (line,) = re.findall(r"^ENTRYPOINT (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    entrypoint: list[str] = json.loads(line)
    return entrypoint


def render_compose(variables: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    command: list[Argument] = [
        *(tools() / "bin/docker-compose", "--file", DEPLOY / "compose.yaml"),
        *("--env-file", os.devnull, "config", "--format", "json"),
    ]
    return subprocess.run(command, env=clean_environment(variables), capture_output=True, text=True)


def compose_services() -> dict[str, Document]:
    passwords = {name: secrets.token_hex(16) for name in ("MINIO_PASSWORD", "GRAFANA_PASSWORD")}
    services: dict[str, Document] = json.loads(render_compose(passwords).stdout)["services"]
    return services


def render_chart(*flags: Argument) -> subprocess.CompletedProcess[str]:
    command = [tools() / "bin/helm", "template", "testlake", DEPLOY / "helm/testlake", *flags]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)


@dataclass
class Container:
    folder: Path
    address: str
    # The address of each name that it may know.
    hosts: Mapping[str, str]
    # The file or folder that stands for each path inside it.
    mounts: dict[str, Path] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)

    def rewrite(self, text: str) -> str:
        """An unknown name is a KeyError, so nothing is aimed past loopback."""
        hosts = {**self.hosts, "0.0.0.0": self.address, "localhost": self.address}
        text = HOST.sub(lambda host: host[0] if host[0][:4] == "127." else hosts[host[0]], text)
        paths = "|".join(map(re.escape, self.mounts)) or "(?!)"
        return re.sub(rf"(?<![\w./-])({paths})(?![\w.-])", lambda m: str(self.mounts[m[0]]), text)

    def run(self, *command: Argument) -> subprocess.CompletedProcess[str]:
        """As `docker compose exec` and `kubectl exec` do. A Path is passed as it is."""
        return subprocess.run(
            self._rewritten(command),
            cwd=self.folder,
            env=clean_environment(self.variables),
            capture_output=True,
            text=True,
            timeout=180,
        )

    def output(self, *command: Argument) -> str:
        done = self.run(*command)
        assert done.returncode == 0, f"{command} exited {done.returncode}:\n{done.stderr}"
        return done.stdout.strip()

    def start(self, *command: Argument) -> Daemon:
        return Daemon(self._rewritten(command), self.folder / "log", self.variables)

    def _rewritten(self, command: Sequence[Argument]) -> list[Argument]:
        return [self.rewrite(word) if isinstance(word, str) else word for word in command]


class Network:
    """Makes containers, each with the programs of every image on its PATH."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self.folder = folder
        self.hosts: dict[str, str] = {}
        self._prefix = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
        self._count = 0
        (folder / "bin").mkdir()
        (folder / "bin/testlake").symlink_to(binary)
        self._path = f"{folder / 'bin'}:{MINIO.parent}:{tools() / 'bin'}:{os.environ['PATH']}"

    def container(self, name: str) -> Container:
        self._count += 1
        folder = self.folder / f"{name}-{self._count}"
        folder.mkdir()
        variables = {"PATH": self._path, "HOME": str(folder)}
        return Container(folder, f"{self._prefix}.{self._count}", self.hosts, {}, variables)


class Compose:
    """`docker compose`, for every service but Grafana, which only its mounts stand for."""

    def __init__(self, network: Network, stack: ExitStack) -> None:
        self.services = compose_services()
        self.containers = {name: network.container(name) for name in self.services}
        self.daemons: dict[str, Daemon] = {}
        self._stack = stack
        network.hosts |= {name: each.address for name, each in self.containers.items()}
        for name, container in self.containers.items():
            self._mount(container, self.services[name]["volumes"], network.folder)
            variables = self.services[name].get("environment", {})
            container.variables |= {key: container.rewrite(variables[key]) for key in variables}

    @staticmethod
    def _mount(container: Container, volumes: list[Document], shared: Path) -> None:
        copies: dict[Path, Path] = {}
        for number, volume in enumerate(volumes):
            source = Path(volume["source"])
            if volume["type"] == "volume":
                outside = shared / "volumes" / source
                outside.mkdir(parents=True, exist_ok=True)
            else:
                outside = container.folder / f"mount-{number}"
                files = filter(Path.is_file, source.rglob("*")) if source.is_dir() else [source]
                copies |= {outside / file.relative_to(source): file for file in files}
            container.mounts[volume["target"]] = outside
        for copy, file in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(container.rewrite(file.read_text()))

    def url(self, name: str) -> str:
        """Where the service's published port leads."""
        (port,) = self.services[name]["ports"]
        return f"http://{self.containers[name].address}:{port['target']}"

    def up(self, name: str) -> None:
        """Starts the service after those that it depends on, and waits as its dependants would."""
        service, container = self.services[name], self.containers[name]
        for needed in service.get("depends_on", {}):
            if needed not in self.daemons:
                self.up(needed)
        daemon = self._stack.enter_context(container.start(*self._command(name)))
        self.daemons[name] = daemon
        if "healthcheck" in service:
            kind, *check = service["healthcheck"]["test"]
            assert kind == "CMD"
            daemon.wait_until(lambda: container.run(*check).returncode == 0, f"{name}'s health")
        elif "restart" not in service:
            assert daemon.process.wait(timeout=120) == 0, daemon.output()

    def _command(self, name: str) -> list[Argument]:
        service, container = self.services[name], self.containers[name]
        if name == "kafka":
            # The image's own tool turns the variables into settings, and formats the volume.
            folders = [f"--{kind}-configs-dir=." for kind in ("default", "mounted", "final")]
            container.variables["CLUSTER_ID"] = secrets.token_hex(10) + "AA"
            container.output(*JAVA, "kafka.docker.KafkaDockerWrapper", "setup", *folders)
            return [*JAVA, "kafka.Kafka", "server.properties"]
        entrypoint = {"minio": [], "prometheus": ["prometheus"]}.get(name, image_entrypoint())
        return [*(service.get("entrypoint") or entrypoint), *service["command"]]


@contextmanager
def running_compose(binary: Path, folder: Path, *names: str) -> Iterator[Compose]:
    with ExitStack() as stack:
        compose = Compose(Network(binary, folder), stack)
        for name in names:
            compose.up(name)
        yield compose
