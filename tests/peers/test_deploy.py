"""The files of `deploy/`, checked with their own tools. Only `local.sh` is run."""

import base64
import functools
import json
import os
import re
import shutil
import socket
import subprocess
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

# PyIceberg depends on it.
from strictyaml.ruamel import YAML

from harness import calve
from harness.process import PATIENCE_SECONDS, environment, find, free_ports, service

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "calve"
LOCAL = DEPLOY / "local.sh"
ROLES = ["coordinator", "worker"]
VARIABLE = re.compile(r"\bCALVE_[A-Z_]+\b(?!@)")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
SECRETS = ["CALVE_ADMIN_PASSWORD", "CALVE_ETCD_PASSWORD", "CALVE_PASSWORD"]
WITHOUT_FLAG = {"CALVE_LOG", *SECRETS, *(f"{name}_FILE" for name in SECRETS)}


def run(*command, env=None, stdin="", check=True):
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", env=environment(env))
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


@functools.cache
def known(command):
    """The flags and variables of `calve COMMAND`."""
    text = calve.cli(command, "--help").stdout
    return {*FLAG.findall(text), *VARIABLE.findall(text), *WITHOUT_FLAG}


def unknown(command, text):
    return {*FLAG.findall(text), *VARIABLE.findall(text)} - known(command)


def files():
    return [path for path in sorted(DEPLOY.rglob("*")) if path.is_file()] + [ROOT / "docs" / "deploying.md"]


def test_every_variable_is_calves():
    used = {name for path in files() for name in VARIABLE.findall(path.read_text())}
    assert "CALVE_ETCD" in used
    assert used - known("serve") - known("coordinator") - known("worker") == set()


def test_every_flag_is_its_commands():
    call = re.compile(r'\bcalve"? (serve|coordinator|worker|sql|ingest|backup|restore|check)\b(.*)')
    calls = [each for path in files() for each in call.findall(path.read_text().replace("\\\n", ""))]
    assert {"serve", *ROLES} <= {command for command, _ in calls}
    assert [(command, rest) for command, rest in calls if unknown(command, rest)] == []


def test_scripts_pass_shellcheck():
    assert run(find("shellcheck"), "--norc", "--severity=warning", LOCAL, ROOT / "scripts" / "tools.sh").stdout == ""


def test_the_image_and_the_chart_follow_the_workspace():
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert f"FROM rust:{package['rust-version']}-" in dockerfile
    assert load(CHART / "Chart.yaml")["appVersion"] == package["version"]
    user = load(CHART / "values.yaml")["podSecurityContext"]
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == [f"{user['runAsUser']}:{user['runAsGroup']}"]


def load(path):
    return YAML(typ="safe", pure=True).load(path.read_text())


# Compose

COMPOSE_SECRETS = {"CALVE_ADMIN_PASSWORD": "of admin", "S3_SECRET_KEY": "of the S3 server"}


def compose_config(env, check=True):
    command = (find("docker-compose"), "--env-file", os.devnull, "--file", DEPLOY / "compose" / "compose.yaml")
    return run(*command, "config", "--format", "json", env=env, check=check)


@pytest.fixture(scope="module")
def compose():
    return json.loads(compose_config(COMPOSE_SECRETS | {"WORKERS": "3"}).stdout)["services"]


def test_compose_describes_a_cluster(compose):
    assert sorted(compose) == ["coordinator-1", "coordinator-2", "etcd", "s3", "worker"]
    assert compose["worker"]["deploy"]["replicas"] == 3
    assert "--auto-compaction-retention=1h" in compose["etcd"]["command"]
    assert compose["s3"]["environment"]["MINIO_ROOT_PASSWORD"] == COMPOSE_SECRETS["S3_SECRET_KEY"]
    for name in ["coordinator-1", "coordinator-2", "worker"]:
        role, settings = name.partition("-")[0], compose[name]["environment"]
        assert unknown(role, json.dumps(compose[name])) == set()
        assert settings["AWS_SECRET_ACCESS_KEY"] == COMPOSE_SECRETS["S3_SECRET_KEY"]
        assert ("CALVE_ADMIN_PASSWORD" in settings) == (role == "coordinator")
        assert int(compose[name]["stop_grace_period"].removesuffix("s")) > int(settings["CALVE_DRAIN_TIMEOUT"])
    for each in compose.values():
        build = each["build"]
        dockerfile = (Path(build["context"]) / build["dockerfile"]).read_text()
        assert "target" not in build or f" AS {build['target']}\n" in dockerfile


def test_compose_publishes_only_coordinators_on_loopback(compose):
    published = {(name, port["host_ip"]) for name, each in compose.items() for port in each.get("ports", [])}
    assert published == {("coordinator-1", "127.0.0.1"), ("coordinator-2", "127.0.0.1")}


@pytest.mark.parametrize("missing", COMPOSE_SECRETS)
def test_compose_has_no_default_secret(missing):
    done = compose_config(COMPOSE_SECRETS | {missing: ""}, check=False)
    assert done.returncode != 0
    assert missing in done.stderr


# Helm

LEAST = {
    "warehouse": "s3://lake/warehouse",
    "etcd": {"endpoints": ["http://etcd:2379"]},
    "adminPassword": {"existingSecret": "admin"},
}
OWN_SECRETS = LEAST | {
    "adminPassword": {"value": 'admin\'s "secret"\n'},
    "etcd": {"endpoints": ["http://etcd:2379"], "user": "calve", "password": {"value": "etcd's secret"}},
    "s3": {"endpoint": "http://s3:9000", "accessKeyId": "id", "secretAccessKey": "S3's secret"},
}
MOST = LEAST | {
    "image": {"tag": "1", "pullSecrets": ["pull"]},
    "etcd": {
        "endpoints": ["https://etcd-0:2379", "https://etcd-1:2379"],
        "user": "calve",
        "password": {"existingSecret": "etcd-user"},
        "tls": {"caSecret": "etcd-ca", "clientSecret": "etcd-client"},
    },
    "s3": {"existingSecret": "keys"},
    "tls": {"existingSecret": "certificate"},
    "otlpEndpoint": "http://collector:4317",
    "drainTimeout": 600,
    "coordinator": {"env": [{"name": "CALVE_MAX_QUERIES", "value": "64"}], "podAnnotations": {"team": "data"}},
    "worker": {
        "autoscaling": {"enabled": True, "tasks": 8},
        "disruptionBudget": {"maxUnavailable": "25%"},
        "spill": {"storageClass": "fast"},
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
    },
    "extraVolumes": [{"name": "inbox", "persistentVolumeClaim": {"claimName": "inbox"}}],
    "extraVolumeMounts": [{"name": "inbox", "mountPath": "/inbox"}],
}
VALUES = {"least": LEAST, "own-secrets": OWN_SECRETS, "most": MOST}


def helm(*args, values, check=True):
    options = ("--namespace", "data", "--kube-version", "1.30.0", "--values", "-")
    return run(find("helm"), *args, *options, env={"KUBECONFIG": os.devnull}, stdin=json.dumps(values), check=check)


@functools.cache
def rendered(values):
    """The chart's objects by kind and name."""
    text = helm("template", "calve", CHART, values=VALUES[values]).stdout
    return {
        (each["kind"], each["metadata"]["name"]): each for each in YAML(typ="safe", pure=True).load_all(text) if each
    }


def pod(values, role):
    """A role's pod, its container, and the container's variables."""
    spec = rendered(values)["Deployment", f"calve-{role}"]["spec"]["template"]["spec"]
    [container] = spec["containers"]
    return spec, container, {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


def secret_files(values, role):
    """For each variable that names a mounted file, its Secret and key."""
    spec, container, settings = pod(values, role)
    folders = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    mounted = {
        f"{folders[volume['name']]}/{item['path']}": (source["secret"]["name"], item["key"])
        for volume in spec["volumes"]
        for source in volume.get("projected", {}).get("sources", [])
        for item in source["secret"]["items"]
    }
    return {name: mounted[value] for name, value in settings.items() if str(value).startswith("/etc/")}


@pytest.mark.parametrize("values", VALUES)
def test_the_chart_passes_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=VALUES[values]).stdout


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("values", VALUES)
def test_pods_are_probed_confined_and_drained(values, role):
    spec, container, settings = pod(values, role)
    assert unknown(role, json.dumps(container)) == set()
    assert spec["enableServiceLinks"] is False
    assert {mount["name"] for mount in container["volumeMounts"]} == {volume["name"] for volume in spec["volumes"]}
    assert {"name": "spill", "mountPath": settings["CALVE_SPILL_DIR"]} in container["volumeMounts"]

    scheme = "HTTPS" if "CALVE_TLS_CERT" in settings else "HTTP"
    for probe, path in [("startup", "/healthz"), ("liveness", "/healthz"), ("readiness", "/readyz")]:
        assert container[f"{probe}Probe"]["httpGet"] == {"path": path, "port": "http", "scheme": scheme}
    ports = {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    assert ports == {"grpc": settings["CALVE_LISTEN"], "http": settings["CALVE_HTTP"]}

    assert spec["securityContext"]["runAsNonRoot"] is True
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }

    sleep = container["lifecycle"]["preStop"]["sleep"]["seconds"] if role == "coordinator" else 0
    assert spec["terminationGracePeriodSeconds"] > sleep + int(settings["CALVE_DRAIN_TIMEOUT"])
    deployment = rendered(values)["Deployment", f"calve-{role}"]["spec"]
    assert deployment["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert deployment["selector"]["matchLabels"].items() <= deployment["template"]["metadata"]["labels"].items()
    assert rendered(values)["PodDisruptionBudget", f"calve-{role}"]["spec"]["selector"] == deployment["selector"]


def test_the_service_leads_to_coordinators():
    objects = rendered("least")
    coordinators = objects["Deployment", "calve-coordinator"]["spec"]["selector"]["matchLabels"]
    assert objects["Service", "calve"]["spec"]["selector"] == coordinators


def test_the_charts_secrets_are_nowhere_else():
    objects = rendered("own-secrets")

    def value(name, key):
        return base64.b64decode(objects["Secret", name]["data"][key]).decode()

    assert {name: value(*source) for name, source in secret_files("own-secrets", "coordinator").items()} == {
        "CALVE_ADMIN_PASSWORD_FILE": 'admin\'s "secret"',
        "CALVE_ETCD_PASSWORD_FILE": "etcd's secret",
    }
    assert list(secret_files("own-secrets", "worker")) == ["CALVE_ETCD_PASSWORD_FILE"]
    for role in ROLES:
        assert value(**pod("own-secrets", role)[2]["AWS_SECRET_ACCESS_KEY"]["secretKeyRef"]) == "S3's secret"
    assert "'s " not in json.dumps(list(objects.values()))


def test_existing_secrets_are_mounted():
    assert "Secret" not in {kind for kind, _ in rendered("most")}
    shared = {
        "CALVE_ETCD_PASSWORD_FILE": ("etcd-user", "password"),
        "CALVE_ETCD_CA": ("etcd-ca", "ca.crt"),
        "CALVE_ETCD_CERT": ("etcd-client", "tls.crt"),
        "CALVE_ETCD_KEY": ("etcd-client", "tls.key"),
        "CALVE_TLS_CA": ("certificate", "ca.crt"),
        "CALVE_TLS_CERT": ("certificate", "tls.crt"),
        "CALVE_TLS_KEY": ("certificate", "tls.key"),
    }
    assert secret_files("most", "worker") == shared
    assert secret_files("most", "coordinator") == shared | {"CALVE_ADMIN_PASSWORD_FILE": ("admin", "password")}


def test_a_worker_advertises_its_pod(tmp_path):
    _, plain, settings = pod("least", "worker")
    assert plain["args"] == ["worker", "--insecure", "--advertise", "$(POD_IP):50051"]
    assert settings["POD_IP"] == {"fieldRef": {"fieldPath": "status.podIP"}}
    assert pod("least", "coordinator")[1]["args"] == ["coordinator"]

    (tmp_path / "calve").symlink_to(shutil.which("echo"))
    env = {"PATH": f"{tmp_path}:{os.defpath}", "POD_IP": "10.1.2.3"}
    with_tls = run(*pod("most", "worker")[1]["command"], env=env)
    assert with_tls.stdout == "worker --advertise 10-1-2-3.data.pod.cluster.local:50051\n"


def test_the_autoscaler_alone_counts_the_workers():
    assert rendered("least")["Deployment", "calve-worker"]["spec"]["replicas"] == 2
    assert ("HorizontalPodAutoscaler", "calve-worker") not in rendered("least")
    assert "replicas" not in rendered("most")["Deployment", "calve-worker"]["spec"]
    scaler = rendered("most")["HorizontalPodAutoscaler", "calve-worker"]["spec"]
    assert scaler["scaleTargetRef"]["name"] == "calve-worker"
    assert [metric["type"] for metric in scaler["metrics"]] == ["Resource", "Pods"]


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"warehouse": ""}, "warehouse"),
        ({"workers": {"replicas": 3}}, "workers"),
        ({"adminPassword": {}}, "adminPassword.existingSecret"),
        ({"s3": {"accessKeyId": "id"}}, "s3.secretAccessKey"),
        ({"etcd": {"endpoints": []}}, "endpoints"),
        ({"etcd": LEAST["etcd"] | {"user": "calve"}}, "etcd.password"),
        ({"etcd": LEAST["etcd"] | {"tls": {"caSecret": "ca"}}}, "https://"),
        ({"worker": {"autoscaling": {"enabled": True, "cpu": 0}}}, "autoscaling.tasks"),
    ],
)
def test_the_chart_names_a_wrong_value(wrong, named):
    done = helm("template", "calve", CHART, values=LEAST | wrong, check=False)
    assert done.returncode != 0
    assert named in done.stderr


# systemd


@pytest.mark.skipif(not shutil.which("systemd-analyze") and "CI" not in os.environ, reason="needs systemd-analyze")
@pytest.mark.parametrize("command", ["serve", *ROLES])
def test_units_verify_and_are_hardened(command, tmp_path):
    unit = tmp_path / f"calve-{command}.service"
    text = (DEPLOY / "systemd" / unit.name).read_text()
    assert f"ExecStart=/usr/local/bin/calve {command}\n" in text
    assert unknown(command, text) == set()
    # The program must exist.
    unit.write_text(text.replace("/usr/local/bin/calve", f'"{calve.binary()}"'))

    # An unknown key is only a warning, among those about the machine's own units.
    done = run("systemd-analyze", "verify", "--man=no", unit)
    assert unit.name not in done.stdout + done.stderr
    # It fails above an exposure of 2.0, out of 10.
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


# local.sh


def local(folder, ports):
    grpc, http, etcd = (f"{ports[i]},{ports[i + 1]}" for i in (0, 2, 4))
    return [
        *(LOCAL, "--dir", folder, "--calve", calve.binary()),
        *("--grpc-ports", grpc, "--http-ports", http, "--etcd-ports", etcd, "--s3-port", str(ports[6])),
    ]


@contextmanager
def local_cluster(folder, log):
    """Gives the coordinators' URLs. Afterwards SIGTERM must end the script and all of its children."""
    # Settings that would lead its children astray if they got them.
    env = {"AWS_SESSION_TOKEN": "stale", "ETCD_DATA_DIR": str(folder / "other"), "CALVE_THREADS": "2"}
    with service(lambda ports: local(folder, ports), ports=7, ready="local: ready", log=log, env=env) as running:
        try:
            yield re.search(r"Flight SQL +(\S+) +(\S+)", log.read_text()).groups()
        finally:
            running.process.terminate()
            running.process.wait(PATIENCE_SECONDS)
    assert running.process.returncode == 0
    assert "local: stopped" in log.read_text()
    assert "was killed" not in log.read_text()
    children = re.findall(r" [a-z0-9-]+=(\d+)", log.read_text())
    assert len(children) == 6
    for pid in children:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def sql(url, script):
    """The rows of the last statement."""
    return json.loads(calve.cli("sql", "--url", url, "--format", "json", script).stdout.splitlines()[-1])


def test_the_local_cluster_serves_stops_and_keeps_its_tables(tmp_path):
    folder, rows = tmp_path / "a cluster", [{"n": 1}, {"n": 2}]
    with local_cluster(folder, tmp_path / "first.log") as (first, second):
        assert len(sql(first, "SHOW WORKERS")) == 2
        assert sql(first, "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); SELECT n FROM t") == rows[:1]
        assert sql(second, "INSERT INTO t VALUES (2); SELECT n FROM t ORDER BY n") == rows
        assert sql(first, "SELECT n FROM t ORDER BY n") == rows

        again = run(*local(folder, free_ports(7)), check=False)
        assert (again.returncode, "already runs a cluster" in again.stderr) == (1, True)

    key = (folder / "s3-key").read_text().strip()
    assert [log for log in tmp_path.rglob("*.log") if key.encode() in log.read_bytes()] == []
    with local_cluster(folder, tmp_path / "second.log") as (_, second):
        assert sql(second, "SELECT n FROM t ORDER BY n") == rows


def test_the_local_cluster_names_what_did_not_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = free_ports(7)
        ports[4] = taken.getsockname()[1]
        done = run(*local(tmp_path, ports), check=False)
    assert done.returncode == 1
    assert "etcd did not start" in done.stderr
    assert not (tmp_path / "pid").exists()


@pytest.mark.parametrize("args", [["--worker", "2"], ["--workers"], ["--grpc-ports", "50051"]], ids=" ".join)
def test_the_local_cluster_refuses_wrong_usage(args, tmp_path):
    done = run(LOCAL, "--dir", tmp_path, *args, check=False)
    assert (done.returncode, args[0] in done.stderr) == (2, True)
