"""The rendered chart, with each pod as a process against the suite's Kafka and MinIO."""

import json
import re
from contextlib import ExitStack

import pytest

from support.batches import batch, write_native
from support.deployment import DEPLOY, Network, image_entrypoint, read_yaml, render_chart
from support.polling import poll_until, poll_until_equal
from support.processes import run_checked

EXAMPLE = ("--values", DEPLOY / "helm/example.yaml")
PLAIN = ("--set", "tls.secret=,tls.plainHttp=true")
BALLISTA = ("--set", "ballista.enabled=true,ballista.fromRows=1")
ROLES = ["gateway", "maintenance", "processor", "query"]


def rendered(*flags):
    """The chart's objects, by kind and then by name less the release's."""
    done = render_chart(*EXAMPLE, *flags)
    assert done.returncode == 0, done.stderr
    objects = {}
    for each in read_yaml(done.stdout):
        name = each["metadata"]["name"].removeprefix("testlake-")
        objects.setdefault(each["kind"], {})[name] = each
    return objects


def chosen(objects, selector):
    """The deployments whose pods a label selector matches."""

    def matches(labels):
        among = selector.get("matchExpressions", [])
        assert all(each["operator"] == "In" for each in among)
        is_among = all(labels[each["key"]] in each["values"] for each in among)
        return is_among and selector["matchLabels"].items() <= labels.items()

    pods = {name: each["spec"]["template"] for name, each in objects["Deployment"].items()}
    return sorted(name for name, pod in pods.items() if matches(pod["metadata"]["labels"]))


def spec(objects, name):
    (container,) = objects["Deployment"][name]["spec"]["template"]["spec"]["containers"]
    return container


class Release:
    """One pod of each deployment, started as a kubelet would, with the example's Secrets."""

    def __init__(self, objects, network, broker, lake, stack):
        self.objects = objects
        self.pods = {name: network.container(name) for name in objects["Deployment"]}
        for service in objects["Service"].values():
            (name,) = chosen(objects, {"matchLabels": service["spec"]["selector"]})
            (port,) = service["spec"]["ports"]
            assert self.port(name, port["targetPort"]) == port["port"]
            network.hosts[service["metadata"]["name"]] = self.pods[name].address

        names = ",".join(f"IP:{pod.address}" for pod in self.pods.values())
        openssl = "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt"
        extensions = f"-addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
        run_checked(f"{openssl} -subj /CN=testlake {extensions}".split(), network.folder)
        self.certificate = network.folder / "tls.crt"
        self.secrets = {
            "testlake-store": lake.variables,
            "testlake-kafka": {
                "TESTLAKE_KAFKA_USERNAME": broker.username,
                "TESTLAKE_KAFKA_PASSWORD": broker.password,
            },
            "testlake-kafka-ca": {"ca.crt": broker.ca_file.read_text()},
            "testlake-tls": {each.name: each.read_text() for each in network.folder.glob("tls.*")},
        }
        self.daemons = {}
        # Kubernetes would restart those that come up before the scheduler.
        for name in sorted(self.pods, key=lambda name: name != "scheduler"):
            daemon = self.daemons[name] = stack.enter_context(self.start(name))
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                daemon.wait_until(lambda: self.passes(name, probe), probe)  # noqa: B023

    def port(self, name, port):
        ports = spec(self.objects, name)["ports"]
        return next(each["containerPort"] for each in ports if each["name"] == port)

    def start(self, name):
        pod, container = self.pods[name], spec(self.objects, name)
        volumes = self.objects["Deployment"][name]["spec"]["template"]["spec"]["volumes"]
        for mount in container["volumeMounts"]:
            (volume,) = (each for each in volumes if each["name"] == mount["name"])
            folder = pod.mounts[mount["mountPath"]] = pod.folder / mount["name"]
            folder.mkdir()
            files = {}
            if "secret" in volume:
                files = self.secrets[volume["secret"]["secretName"]]
            elif "configMap" in volume:
                files = self.objects["ConfigMap"][volume["configMap"]["name"]]["data"]
            for file, text in files.items():
                (folder / file).write_text(text)
        for source in container.get("envFrom", []):
            pod.variables |= self.secrets[source["secretRef"]["name"]]
        for each in container["env"]:
            is_address = each.get("valueFrom") == {"fieldRef": {"fieldPath": "status.podIP"}}
            pod.variables[each["name"]] = pod.address if is_address else pod.rewrite(each["value"])
        expand = re.compile(r"\$\((\w+)\)")
        args = [expand.sub(lambda name: pod.variables[name[1]], arg) for arg in container["args"]]
        return pod.start(*image_entrypoint(), *args)

    def url(self, name):
        scheme = spec(self.objects, name)["readinessProbe"]["httpGet"]["scheme"].lower()
        return f"{scheme}://{self.pods[name].address}:{self.port(name, 'http')}"

    def curl(self, name, path, *flags):
        """The body and the status, which is 000 while nothing listens."""
        command = ("curl", "--cacert", self.certificate, "--write-out", "%{http_code}", *flags)
        printed = self.pods[name].run(*command, self.url(name) + path).stdout
        return printed[:-3], printed[-3:]

    def passes(self, name, probe):
        probe = spec(self.objects, name)[probe]
        if "httpGet" in probe:
            return self.curl(name, probe["httpGet"]["path"])[1] == "200"
        port = self.port(name, probe["tcpSocket"]["port"])
        return self.pods[name].run("bash", "-c", f": </dev/tcp/localhost/{port}").returncode == 0


@pytest.fixture
def install(binary, broker, topic, lake, tmp_path):
    places = f"lake={lake.url},kafka.brokers={broker.tls_address}"
    places += f",kafka.topic={topic.name},kafka.group={topic.name}"
    with ExitStack() as stack:
        network = Network(binary, tmp_path)
        yield lambda *flags: Release(
            rendered("--set", places, *flags), network, broker, lake, stack
        )


def store_a_report(release, client):
    """Returns the token that it used."""
    create = ("testlake", "token", "create", "ci", "--project", "shop", "--access", "read,write")
    token = release.pods["query"].output(*create)
    variables = {"TESTLAKE_TOKEN": token, "SSL_CERT_FILE": str(release.certificate)}
    for name in ("gateway", "query"):
        metrics = (name, "/metrics", "--oauth2-bearer", token)
        poll_until(lambda: release.curl(*metrics)[1] == "200", "the token", interval_seconds=0.5)  # noqa: B023
    report = write_native(client.folder / "run.ndjson", [batch("run-1")])
    client.run("ingest", report, "--server", release.url("gateway"), variables=variables)

    def count():
        query = "select count(distinct test_name) from attempts"
        flags = ("--server", release.url("query"), "--format", "csv")
        return client.run("sql", query, *flags, variables=variables).stdout.split()[-1]

    poll_until_equal(count, "5")
    return token


def test_the_roles_store_a_report_over_tls_and_stop_cleanly(install, client):
    release = install()
    assert sorted(release.pods) == ROLES
    assert release.curl("query", "/v1/runs")[1] == "401"
    signed = ("--oauth2-bearer", store_a_report(release, client))

    (rule,) = release.objects["Ingress"]["testlake"]["spec"]["rules"]
    backends = {each["path"]: each["backend"]["service"]["name"] for each in rule["http"]["paths"]}
    for path in json.loads(release.curl("query", "/openapi.json")[0])["paths"]:
        role = backends[max(filter(path.startswith, backends), key=len)].removeprefix("testlake-")
        # No route takes PATCH, so a role that has the path answers 405, and another 404.
        status = release.curl(role, re.sub("[{}]", "", path), "--request", "PATCH", *signed)[1]
        assert status == "405", f"the ingress sends {path} to {role}"

    assert {name: each.stop() for name, each in release.daemons.items()} == dict.fromkeys(ROLES, 0)


def test_a_query_runs_on_the_ballista_pods(install, client):
    release = install(*PLAIN, *BALLISTA)
    store_a_report(release, client)
    assert "a query runs on the cluster" in release.daemons["query"].output()


def test_only_the_query_service_and_the_cluster_reach_ballista():
    objects = rendered(*BALLISTA)
    policy = objects["NetworkPolicy"]["ballista"]["spec"]
    (rule,) = policy["ingress"]
    (peer,) = rule["from"]
    assert chosen(objects, policy["podSelector"]) == ["executor", "scheduler"]
    assert list(peer) == ["podSelector"]
    assert chosen(objects, peer["podSelector"]) == ["executor", "query", "scheduler"]
    args = " ".join(spec(objects, "scheduler")["args"] + spec(objects, "executor")["args"])
    assert {str(each["port"]) for each in rule["ports"]} == set(re.findall(r"\d{5}", args))


def test_pods_have_limits_and_the_flags_that_they_need_off_loopback():
    objects = rendered(*PLAIN, *BALLISTA)
    for name in objects["Deployment"]:
        needed = {"--require-auth", "--plain-http"} if name in ROLES else {"--trusted-network"}
        assert needed <= set(spec(objects, name)["args"])
        assert spec(objects, name)["resources"]["limits"]["memory"]


@pytest.mark.parametrize(
    "setting", ["image=", "lake=", "kafka.brokers=", "tls.secret=", "tls.plainHttp=true"]
)
def test_a_missing_or_contrary_value_is_named(setting):
    done = render_chart(*EXAMPLE, "--set", setting)
    assert done.returncode != 0
    assert re.search(rf"set .*{setting.partition('=')[0]}", done.stderr)
