"""The Helm chart, installed by Helm into a real API server, and the example for systemd. No node runs."""

import base64
import re
import secrets
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from tests.cluster import chart, kubernetes
from tests.harness import ALCOVE, ROOT, wait_for

needs_helm = pytest.mark.skipif(not chart.available(), reason="no helm in build/kubernetes/bin or on PATH")

DATABASE = "postgresql://alcove:hunter2@127.0.0.1:9/alcove"
S3_SECRET = 'it\'s "odd": #%s \\n $HOME'
VALUES = {
    "publicUrl": "https://sandbox.example.com",
    "s3": {"endpoint": "http://127.0.0.1:9", "bucket": "sandboxes"},
    "secrets": {"databaseUrl": DATABASE, "s3AccessKeyId": "007", "s3SecretAccessKey": S3_SECRET},
}
COLLECTIONS = {
    "ConfigMap": "/api/v1/namespaces/{}/configmaps",
    "Secret": "/api/v1/namespaces/{}/secrets",
    "Service": "/api/v1/namespaces/{}/services",
    "DaemonSet": "/apis/apps/v1/namespaces/{}/daemonsets",
    "Deployment": "/apis/apps/v1/namespaces/{}/deployments",
    "Ingress": "/apis/networking.k8s.io/v1/namespaces/{}/ingresses",
    "PodDisruptionBudget": "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
}


def with_secrets(**more):
    return {"secrets": VALUES["secrets"] | more}


class Release:
    """In a namespace of its own."""

    def __init__(self, api):
        self.api = api
        self.namespace = f"test-{secrets.token_hex(4)}"
        api.create("/api/v1/namespaces", {"metadata": {"name": self.namespace}})

    def helm(self, *arguments, values=None):
        return chart.helm(*arguments, "--namespace", self.namespace, values=values, kubeconfig=self.api.kubeconfig)

    def apply(self, verb, **more):
        result = self.helm(verb, "alcove", chart.CHART, values=VALUES | more)
        assert (result.returncode, result.stderr) == (0, "")  # The API server's warnings would be there.
        return self.objects()

    def objects(self):
        """By kind, as the API server holds them. Helm's own records are left out."""
        found = {}
        for kind, path in COLLECTIONS.items():
            for item in self.api.get(path.format(self.namespace) + "?labelSelector=owner!=helm")["items"]:
                assert kind not in found
                found[kind] = item | {"kind": kind}
        return found


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    if not (chart.available() and kubernetes.available()):
        pytest.skip("no helm, kube-apiserver and etcd in build/kubernetes/bin or on PATH")
    with kubernetes.kubernetes(tmp_path_factory.mktemp("kubernetes")) as api:
        yield api


@pytest.fixture
def release(api_server):
    return Release(api_server)


@pytest.fixture(scope="module")
def installed(api_server):
    more = {"ingress": {"className": "nginx", "tlsSecret": "wildcard"}, "config": {"host": {"max_sandboxes": 1000000}}}
    return Release(api_server).apply("install", **more)


def template(objects, role):
    return objects[{"node": "DaemonSet", "api": "Deployment"}[role]]["spec"]["template"]


def selected(objects, selector):
    pods = {each["kind"]: each["spec"]["template"] for each in objects.values() if "template" in each.get("spec", {})}
    return {kind for kind, pod in pods.items() if selector.items() <= pod["metadata"]["labels"].items()}


def cluster_key(objects):
    return base64.b64decode(objects["Secret"]["data"]["clusterKey"]).decode()


def start(objects, role, root):
    """What the server of that role would start with."""
    argv, environment = chart.pods(list(objects.values()))[role].materialise(root, "one", "127.0.0.1")
    config = yaml.safe_load((root / chart.CONFIG).read_text())
    return SimpleNamespace(argv=argv, environment=environment, config=config)


def check_config(*options, environment):
    command = [ALCOVE, "config", "check", *options]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@needs_helm
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"existingSecret": "mine", "secrets": {}, "api": {"replicas": 0}, "ingress": {"enabled": False}},
        {"podMonitor": {"enabled": True, "keySecret": "prometheus"}},
    ],
)
def test_the_chart_passes_lint(more):
    result = chart.helm("lint", "--strict", chart.CHART, values=VALUES | more)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_chart_has_the_programs_version():
    version = subprocess.check_output([ALCOVE, "--version"], text=True).split()[1]
    assert yaml.safe_load((chart.CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_each_selector_finds_its_own_pods(installed):
    assert installed.keys() == COLLECTIONS.keys()
    assert selected(installed, installed["Service"]["spec"]["selector"]) == {"Deployment"}
    for kind, pods in ("DaemonSet", "DaemonSet"), ("Deployment", "Deployment"), ("PodDisruptionBudget", "Deployment"):
        assert selected(installed, installed[kind]["spec"]["selector"]["matchLabels"]) == {pods}


@pytest.mark.parametrize("role", ["node", "api"])
def test_probes_and_the_service_lead_to_the_port_that_the_server_listens_on(installed, role, tmp_path):
    config = start(installed, role, tmp_path).config
    (container,) = template(installed, role)["spec"]["containers"]
    addresses = {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    for probe, path in ("startupProbe", "/health"), ("livenessProbe", "/health"), ("readinessProbe", "/ready"):
        request = container[probe]["httpGet"]
        assert (addresses[request["port"]], request["path"]) == (config["listen"], path)
    assert addresses[installed["Service"]["spec"]["ports"][0]["targetPort"]] == config["listen"]
    assert addresses["peer"] == config["cluster"]["listen"]


def test_the_ingress_leads_the_domain_and_every_name_below_it_to_the_service(installed):
    spec, service = installed["Ingress"]["spec"], installed["Service"]
    hosts = ["sandbox.example.com", "*.sandbox.example.com"]
    backend = {"service": {"name": service["metadata"]["name"], "port": {"name": service["spec"]["ports"][0]["name"]}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    assert spec["rules"] == [{"host": host, "http": {"paths": paths}} for host in hosts]
    assert (spec["ingressClassName"], spec["tls"]) == ("nginx", [{"hosts": hosts, "secretName": "wildcard"}])


def test_nodes_drain_one_at_a_time_and_take_their_guests_with_them(installed, tmp_path):
    pod = template(installed, "node")["spec"]
    assert installed["DaemonSet"]["spec"]["updateStrategy"]["rollingUpdate"] == {"maxUnavailable": 1, "maxSurge": 0}
    assert start(installed, "node", tmp_path).config["host"] == {"on_stop": "suspend", "max_sandboxes": 1000000}
    assert pod["terminationGracePeriodSeconds"] == 900
    assert not pod.get("hostPID")
    assert "command" not in pod["containers"][0]


def test_a_nodes_data_is_closed_to_the_other_users_of_its_host(installed, tmp_path):
    (tmp_path / chart.DATA_DIR).mkdir(0o755, parents=True)
    start(installed, "node", tmp_path)
    assert (tmp_path / chart.DATA_DIR).stat().st_mode & 0o777 == 0o700


def test_only_the_nodes_need_privileges(api_server, installed):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api_server.create("/api/v1/namespaces", {"metadata": {"name": "restricted", "labels": labels}})

    def admit(role):
        pod = {"metadata": {"name": role}, "spec": template(installed, role)["spec"]}
        return api_server.request("POST", "/api/v1/namespaces/restricted/pods", pod)

    status, body = admit("api")
    assert status == 201, body
    status, body = admit("node")
    assert status == 403 and "securityContext.privileged=true" in body["message"]


@pytest.mark.parametrize("role", ["node", "api"])
def test_secrets_reach_the_server_and_no_other_object(installed, role, tmp_path):
    server = start(installed, role, tmp_path)
    assert server.environment["ALCOVE_DATABASE_URL"] == DATABASE
    assert server.config["storage.s3.access_key_id"] == "007"
    assert server.config["storage.s3.secret_access_key"] == S3_SECRET
    assert (tmp_path / server.config["cluster"]["key_file"]).read_text() == cluster_key(installed)
    assert not re.search(f"hunter2|odd|{cluster_key(installed)}", str(installed | {"Secret": None}))


@pytest.mark.parametrize("role", ["node", "api"])
def test_alcove_accepts_the_rendered_settings(installed, role, tmp_path):
    server = start(installed, role, tmp_path)
    assert (server.argv[0], server.config["cluster"]["role"]) == ("serve", role)
    check_config(*server.argv[1:], environment=server.environment)


def test_a_generated_key_outlives_upgrades_and_the_release(release, installed):
    first = release.apply("install")
    key = cluster_key(first)
    assert re.fullmatch("[0-9a-f]{64}", key) and key != cluster_key(installed)
    assert cluster_key(release.apply("upgrade", image={"tag": "next"})) == key
    assert release.helm("uninstall", "alcove").returncode == 0
    assert list(release.objects()) == ["Secret"]
    assert cluster_key(release.apply("install")) == key


def test_an_upgrade_replaces_pods_only_if_their_settings_or_secrets_change(release):
    def generations(objects):
        return [objects[kind]["metadata"]["generation"] for kind in ("DaemonSet", "Deployment")]

    config = {"log_level": "debug"}
    assert generations(release.apply("install")) == [1, 1]
    assert generations(release.apply("upgrade", service={"port": 8080})) == [1, 1]
    assert generations(release.apply("upgrade", config=config)) == [2, 2]
    assert generations(release.apply("upgrade", config=config, **with_secrets(s3SecretAccessKey="new"))) == [3, 3]


def test_an_existing_secret_serves_without_an_api_key(release, tmp_path):
    data = VALUES["secrets"] | {"clusterKey": "ab" * 32 + "\n", "s3AccessKeyId": "from-a-file\n"}
    secret = {"metadata": {"name": "mine"}, "stringData": data}
    release.api.create(COLLECTIONS["Secret"].format(release.namespace), secret)
    server = start(release.apply("install", existingSecret="mine", secrets={}), "node", tmp_path)
    assert server.config["storage.s3.access_key_id"] == "from-a-file"
    assert "ALCOVE_API_KEY" not in server.environment
    check_config(*server.argv[1:], environment=server.environment)


def test_without_api_pods_the_service_leads_to_the_nodes(release):
    release.apply("install")
    objects = release.apply("upgrade", api={"replicas": 0}, ingress={"enabled": False})
    assert objects.keys() == {"ConfigMap", "Secret", "Service", "DaemonSet"}
    assert selected(objects, objects["Service"]["spec"]["selector"]) == {"DaemonSet"}


def test_the_values_for_pods_reach_them(release):
    volume = {"name": "ca", "configMap": {"name": "ca", "defaultMode": 0o644}}
    mount, variable = {"name": "ca", "mountPath": "/ca"}, {"name": "SSL_CERT_FILE", "value": "/ca/ca.pem"}
    placement = {
        "nodeSelector": {"kubernetes.io/os": "linux", "pool": "sandboxes"},
        "tolerations": [{"key": "sandboxes", "operator": "Exists"}],
        "priorityClassName": "high",
    }
    objects = release.apply(
        "install",
        image={"repository": "registry.example.com/alcove", "tag": "1", "pullSecrets": ["login"]},
        node=placement | {"dataPath": "/mnt/alcove", "podAnnotations": {"team": "agents"}},
        env=[variable],
        volumes=[volume],
        volumeMounts=[mount],
    )
    node = template(objects, "node")
    assert placement.items() <= node["spec"].items() and node["metadata"]["annotations"]["team"] == "agents"
    host_paths = {each["name"]: each["hostPath"]["path"] for each in node["spec"]["volumes"] if "hostPath" in each}
    assert host_paths == {"data": "/mnt/alcove", "cache": "/var/cache/alcove"}
    assert "tolerations" not in template(objects, "api")["spec"]
    for pod in node["spec"], template(objects, "api")["spec"]:
        (container,) = pod["containers"]
        assert container["image"] == pod["initContainers"][0]["image"] == "registry.example.com/alcove:1"
        assert pod["imagePullSecrets"] == [{"name": "login"}]
        assert volume in pod["volumes"] and mount in container["volumeMounts"] and variable in container["env"]


def test_the_pod_monitor_scrapes_both_roles_with_its_key(release):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "metadata": {"name": "podmonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "PodMonitor", "plural": "podmonitors"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    release.api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    wait_for(lambda: release.api.request("GET", "/apis/monitoring.coreos.com/v1")[0] == 200, "the kind PodMonitor")
    objects = release.apply("install", podMonitor={"enabled": True, "keySecret": "prometheus"})
    spec = release.api.get(f"/apis/monitoring.coreos.com/v1/namespaces/{release.namespace}/podmonitors/alcove")["spec"]
    assert selected(objects, spec["selector"]["matchLabels"]) == {"DaemonSet", "Deployment"}
    (endpoint,) = spec["podMetricsEndpoints"]
    assert (endpoint["port"], endpoint["path"]) == ("http", "/admin/metrics")
    assert endpoint["authorization"] == {"credentials": {"name": "prometheus", "key": "key"}}


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ({"publicUrl": ""}, "publicUrl"),
        ({"publicUrl": "sandbox.example.com"}, "publicUrl"),
        ({"publicUrl": "https://192.0.2.1"}, "a name, not an address"),
        ({"publicUrl": "http://sandbox.example.com", "ingress": {"tlsSecret": "wildcard"}}, "begins with https://"),
        ({"s3": {"endpoint": "http://127.0.0.1:9"}}, "bucket"),
        (with_secrets(databaseUrl=""), "give secrets.databaseUrl"),
        (with_secrets(clusterKey="short"), "clusterKey"),
        (with_secrets(apiKey="hunter2"), "apiKey"),
        ({"existingSecret": "mine"}, "not both"),
        ({"api": {"replica": 3}}, "replica"),
        ({"node": {"resources": {"limits": {"memory": "8Gi"}}}}, "limits"),
        ({"config": {"listen": "0.0.0.0:80"}}, "config.listen cannot be set"),
        ({"config": {"cluster": {"role": "api"}}}, "config.cluster.role cannot be set"),
        ({"podMonitor": {"enabled": True}}, "podMonitor.keySecret"),
    ],
)
def test_bad_values_are_refused_by_name_and_install_nothing(release, more, complaint):
    result = release.helm("install", "alcove", chart.CHART, values=VALUES | more)
    assert result.returncode != 0 and complaint in result.stderr, result.stderr
    assert release.objects() == {}


def test_alcove_accepts_the_example_for_systemd(tmp_path):
    (tmp_path / "config.yaml").write_text((ROOT / "deploy" / "cluster.yaml").read_text())
    (tmp_path / "cluster.key").write_text(secrets.token_hex(32))
    check_config("--config", tmp_path / "config.yaml", environment={})
