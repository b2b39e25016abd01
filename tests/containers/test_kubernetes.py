"""The admission policy on a real API server, and the init container's command in Docker."""

import shutil
import subprocess
from copy import deepcopy
from importlib.metadata import version as release

import pytest
import yaml

from tests.support import ROOT, cli, lacking
from tests.support.actions import SOURCE
from tests.support.kubernetes import api_server
from tests.support.server import wait_for

POLICY, SERVER = (
    list(yaml.safe_load_all((ROOT / f"docker/kubernetes/{name}.yaml").read_text())) for name in ("policy", "server")
)
SPEC = SERVER[-1]["spec"]["template"]["spec"]
PODS = "/api/v1/namespaces/clinical-models/pods"
MODEL = {"name": "approved-model", "mountPath": "/models"}
OWN = {"name": "own"}
OTHER = {"name": "other", "image": "busybox"}


def pod(*changes):
    """Each change is a path in the spec, and its new value. None removes it, and a path that ends in + appends."""
    spec = deepcopy(SPEC)
    spec["volumes"].append({"name": "own", "emptyDir": {}})
    for path, value in changes:
        *parents, last = [int(step) if step.isdigit() else step for step in path.split()]
        holder = spec
        for step in parents:
            holder = holder[step]
        if last == "+":
            holder.append(value)
        elif value is None:
            del holder[last]
        else:
            holder[last] = value
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "triage"}, "spec": spec}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    tools = [
        shutil.which(name) or lacking(f"{name} is not on PATH; see .ci/tools.txt")
        for name in ("etcd", "kube-apiserver")
    ]
    with api_server(tmp_path_factory.mktemp("cluster"), *tools) as send:
        for item in [*POLICY, *SERVER]:
            group = "/api" if item["apiVersion"] == "v1" else "/apis"
            within = f"/namespaces/{item['metadata']['namespace']}" if "namespace" in item["metadata"] else ""
            kinds = f"{item['kind'].lower()}s".replace("policys", "policies")
            made = send("POST", f"{group}/{item['apiVersion']}{within}/{kinds}?fieldValidation=Strict", item)
            assert made.ok, made.text

        def is_in_force():
            refusal = send("POST", f"{PODS}?dryRun=All", pod(("initContainers", None)))
            return "needs an init container" in refusal.text

        wait_for(is_in_force, 60, "the policy")
        yield send


GATE = "initContainers 0"
DECOYS = {
    "no init container": ("initContainers", None, "needs an init container"),
    "one that the server does not wait for": (f"{GATE} restartPolicy", "Always", "must end before"),
    "a sidecar that sees its process": ("shareProcessNamespace", True, "must not set shareProcessNamespace"),
    "another image": (f"{GATE} image", "busybox", "must have the image"),
    "another command": (f"{GATE} command", ["true"], "must have the command"),
    "the image's own command": (f"{GATE} command", None, "must have the command"),
    "help in place of a model": (f"{GATE} args", ["--help"], "must have the command"),
    "another gate.yaml": (f"{GATE} args +", "--config=/bases/gate.yaml", "must have the command"),
    "a key of its own": (f"{GATE} env +", {"name": "GATE_PUBLIC_KEYS", "value": "/bases/k"}, "no other variable"),
    "unseen variables": (f"{GATE} envFrom", [{"configMapRef": {"name": "own"}}], "no other variable"),
    "another registry": (f"{GATE} env 0 value", "https://copy.example", "must set MLFLOW_TRACKING_URI"),
    "other code": (f"{GATE} volumeMounts +", OWN | {"mountPath": "/opt/gate/bin"}, "may also mount"),
    "files that go elsewhere": (f"{GATE} volumeMounts 0 name", "own", "must mount approved-model"),
    "files that go to a subfolder": (f"{GATE} volumeMounts 0 subPath", "aside", "each whole"),
    "a shared volume": ("volumes 0", {"name": "approved-model", "nfs": {"server": "a", "path": "/"}}, "emptyDir"),
    "another ConfigMap": ("volumes 3 configMap name", "own", "the ConfigMap mfarm-gate"),
    "another policy": ("volumes 3 configMap items 1 key", "lax.yaml", "under its own name"),
    "a server without the files": ("containers 0 volumeMounts", None, "the server, must mount"),
    "a server that may write": ("containers 0 volumeMounts 0 readOnly", False, "read-only"),
    "a volume over them": ("containers 0 volumeMounts +", OWN | {"mountPath": "/models/approved"}, "else there"),
    "that, by a detour": ("containers 0 volumeMounts +", OWN | {"mountPath": "/a/../models/approved"}, "plainly"),
    "a later init container that writes": ("initContainers +", OTHER | {"volumeMounts": [MODEL]}, "read-only"),
    "a sidecar that writes": ("containers +", OTHER | {"volumeMounts": [MODEL]}, "read-only"),
}  # fmt: skip


@pytest.mark.parametrize("decoy", DECOYS)
def test_a_decoy_is_refused(cluster, decoy):
    path, value, words = DECOYS[decoy]
    answer = cluster("POST", f"{PODS}?dryRun=All", pod((path, value)))
    assert answer.status_code == 422 and words in answer.json()["message"]
    assert cluster("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod((path, value))).ok


def test_a_namespace_that_allows_privileged_pods_is_refused(cluster):
    lax = {"metadata": {"name": "lax", "labels": {"mfarm-gate/enforce": "true"}}}
    assert cluster("POST", "/api/v1/namespaces", lax).ok
    assert "needs the label pod-security" in cluster("POST", "/api/v1/namespaces/lax/pods", pod()).text


def test_the_shipped_pod_is_admitted_and_cannot_be_changed_into_a_decoy(cluster):
    logging = OTHER | {"volumeMounts": [{"name": "own", "mountPath": "/root/.cache"}]}
    made = cluster("POST", PODS, pod(("containers +", logging)))
    assert made.ok, made.text

    def patch(spec, part=""):
        return cluster("PATCH", f"{PODS}/triage{part}", {"spec": spec}, "strategic-merge-patch+json")

    assert "must have the image" in patch({"initContainers": [{"name": "mfarm-gate", "image": "busybox"}]}).text
    debugger = OTHER | {"name": "debugger"}
    assert (
        "read-only"
        in patch({"ephemeralContainers": [debugger | {"volumeMounts": [MODEL]}]}, "/ephemeralcontainers").text
    )
    spy = debugger | {"targetContainerName": "mfarm-gate"}
    assert "as its target" in patch({"ephemeralContainers": [spy]}, "/ephemeralcontainers").text
    assert patch({"ephemeralContainers": [debugger | {"targetContainerName": "server"}]}, "/ephemeralcontainers").ok


def test_a_role_on_eks_is_a_login(cluster):
    variables = [(f"{GATE} env +", {"name": name, "value": "a"}) for name in ("AWS_ROLE_ARN", "AWS_REGION")]
    token = (f"{GATE} volumeMounts +", OWN | {"mountPath": "/var/run/secrets/eks.amazonaws.com/serviceaccount"})
    assert cluster("POST", f"{PODS}?dryRun=All", pod(*variables, token) | {"metadata": {"name": "role"}}).ok


def test_the_administrator_can_fix_a_variable(cluster):
    def is_admitted(*values):
        variables = [(f"{GATE} env +", {"name": "REQUESTS_CA_BUNDLE", "value": value}) for value in values]
        return cluster("POST", f"{PODS}?dryRun=All", pod(*variables) | {"metadata": {"name": "tls"}}).ok

    def fix(value):
        settings = {"data": {"env.REQUESTS_CA_BUNDLE": value}}
        assert cluster("PATCH", "/api/v1/namespaces/mfarm-gate/configmaps/admission", settings, "merge-patch+json").ok

    bundle = "/etc/mfarm-gate/ca.pem"
    assert not is_admitted(bundle)
    fix(bundle)
    wait_for(lambda: is_admitted(bundle), 30, "the variable")
    assert not any([is_admitted(), is_admitted("/bases/own.pem"), is_admitted(bundle, "/bases/own.pem")])
    fix(None)
    wait_for(is_admitted, 30, "the variable's removal")


def test_the_init_container_fetches_only_with_an_approval(engine, registry, mlflow_server, site, tmp_path):
    options = ["--benchmark", site.benchmark, "--policy", "quick.yaml", "--public-key", "keys/gate.pub"]
    assert cli("init", "gate-config", "--source", SOURCE, *options).exit_code == 0
    assert all((tmp_path / "gate-config" / item["path"]).is_file() for item in SPEC["volumes"][3]["configMap"]["items"])
    [container] = SPEC["initContainers"]
    mounts = []
    for mount in container["volumeMounts"]:
        (tmp_path / mount["name"]).mkdir(exist_ok=True)
        (tmp_path / mount["name"]).chmod(0o777)  # as an emptyDir is
        mounts.append(
            f"--volume={tmp_path / mount['name']}:{mount['mountPath']}:{'ro' if 'readOnly' in mount else 'rw'}"
        )

    def run(*words):
        docker = ["docker", "run", "--rm", "--read-only", "--cap-drop=ALL", "--network=host", *mounts]
        docker += [f"--env=MLFLOW_TRACKING_URI={mlflow_server}", f"--entrypoint={words[0]}"]
        image = f"mfarm-gate-service:{release('mfarm-gate')}"
        return subprocess.run([*docker, image, *map(str, words[1:])], capture_output=True, text=True)

    version = site.register()
    result = run(*container["command"], version)
    assert result.returncode == 1 and "no signed verdict" in result.stdout, result.stderr
    assert not list(tmp_path.glob("approved-model/*"))
    site.audit(version)
    result = run(*container["command"], version)
    assert result.returncode == 0 and (tmp_path / "approved-model/approved/model.safetensors").is_file(), result.stderr
    assert run("mfarm-gate", "verify", version, "--files=/models/approved", container["command"][2]).returncode == 0
