"""Renders the Helm chart, and does with its pods what a kubelet would, short of making containers.

    pods = render(values(database_url, s3, "http://sandbox.test", config={"cluster": {"lease_seconds": 4}}))
    argv, environment = pods["node"].materialise(root, "node-1", "10.0.0.11")

The server then listens on the ports 4780 and 4781 of every address, and its data is in `root / DATA_DIR`.
"""

import base64
import json
import os
import re
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy" / "helm" / "alcove"
DATA_DIR = "var/lib/alcove"
CONFIG = "etc/alcove/config.yaml"
CACHE_MOUNT = "/var/cache/alcove"
CLUSTER_KEY = secrets.token_hex(32)  # One for all renderings, so that their pods can share a cluster.

Manifest = dict[str, Any]


def find(program: str) -> str | None:
    return shutil.which(ROOT / "build" / "kubernetes" / "bin" / program) or shutil.which(program)


def available() -> bool:
    return find("helm") is not None


def helm(
    *arguments: str | Path, values: Manifest | None = None, kubeconfig: Path = Path(os.devnull)
) -> subprocess.CompletedProcess[str]:
    """Knows no cluster but that of `kubeconfig`, and none of the user's settings."""
    return subprocess.run(
        [find("helm") or "helm", *arguments, *([] if values is None else ["--values", "-"])],
        input=json.dumps(values),
        env={"HOME": str(kubeconfig.with_name("home")), "KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
        check=False,
    )


def values(database_url: str, s3: Any, public_url: str, api_key: str = "", **more: Any) -> Manifest:
    """The values that have no default. `s3` has an S3Server's attributes; `more` may be `runtime` or `config`."""
    return {
        "publicUrl": public_url,
        "s3": {"endpoint": s3.endpoint, "bucket": s3.bucket},
        "secrets": {
            "databaseUrl": database_url,
            "s3AccessKeyId": s3.access_key_id,
            "s3SecretAccessKey": s3.secret_access_key,
            "clusterKey": CLUSTER_KEY,
            "apiKey": api_key,
        },
        **more,
    }


@dataclass
class Pod:
    spec: Manifest
    objects: list[Manifest]  # Among them are its ConfigMaps and Secrets.

    def materialise(
        self, root: Path, node_name: str, pod_ip: str, cache_dir: Path | None = None
    ) -> tuple[list[str], dict[str, str]]:
        """Fills the volumes under `root` and runs the init containers. Returns the server's arguments and variables.

        The pod is named as its node is. A second call keeps the data, as a new pod on the same host does.
        """
        (server,) = self.spec["containers"]
        starters = self.spec.get("initContainers", [])
        mounts = {mount["name"]: mount["mountPath"] for each in [*starters, server] for mount in each["volumeMounts"]}
        places = {path: root / path.lstrip("/") for path in mounts.values()}
        if cache_dir:
            places[CACHE_MOUNT] = cache_dir
        pattern = re.compile(rf"(?<![\w./-])({'|'.join(map(re.escape, places))})(?![\w.-])")

        def move(text: str) -> str:
            return pattern.sub(lambda match: str(places[match[1]]), text)

        for volume in self.spec["volumes"]:
            place = places[mounts[volume["name"]]]
            place.mkdir(parents=True, exist_ok=True)
            if source := volume.get("configMap"):
                files = {name: move(text) for name, text in self._data("ConfigMap", source["name"]).items()}
            elif source := volume.get("secret"):
                files = self._data("Secret", source["secretName"])
            else:
                continue
            for name, text in files.items():
                (place / name).unlink(missing_ok=True)
                (place / name).write_text(text)
                (place / name).chmod(source.get("defaultMode", 0o644))

        fields = {"spec.nodeName": node_name, "metadata.name": node_name, "status.podIP": pod_ip}
        for starter in starters:
            environment = {"PATH": os.defpath} | self._environment(starter, fields)
            subprocess.run([move(word) for word in starter["command"]], env=environment, check=True)
        return [move(word) for word in server["args"]], self._environment(server, fields)

    def _data(self, kind: str, name: str) -> dict[str, str]:
        (data,) = (each["data"] for each in self.objects if (each["kind"], each["metadata"]["name"]) == (kind, name))
        return {key: base64.b64decode(text).decode() for key, text in data.items()} if kind == "Secret" else data

    def _environment(self, container: Manifest, fields: dict[str, str]) -> dict[str, str]:
        found = {}
        for variable in container.get("env", []):
            source = variable.get("valueFrom")
            if not source:
                found[variable["name"]] = variable.get("value", "")
            elif "fieldRef" in source:
                found[variable["name"]] = fields[source["fieldRef"]["fieldPath"]]
            else:
                wanted = source["secretKeyRef"]
                data = self._data("Secret", wanted["name"])
                if wanted["key"] in data or not wanted.get("optional"):
                    found[variable["name"]] = data[wanted["key"]]
        return found


def pods(objects: list[Manifest]) -> dict[str, Pod]:
    """By role."""
    templates = [each["spec"]["template"] for each in objects if each["kind"] in ("DaemonSet", "Deployment")]
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: Pod(each["spec"], objects) for each in templates}


def render(values: Manifest) -> dict[str, Pod]:
    """The pods "node" and "api". Without `secrets.clusterKey`, each call generates another key."""
    result = helm("template", "alcove", CHART, values=values)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return pods([each for each in yaml.safe_load_all(result.stdout) if each])
