"""Runs [cluster.kubernetes] and deploy/kubernetes against a real API server and the real operator.

python jobs/operations/on_kubernetes.py

Needs root, iproute2, openssl and lmkl-dask[kubernetes,test], and on the PATH etcd, kubectl,
kube-apiserver and kube-controller-manager. No image is pulled: this script plays the kubelet, and
starts each pod's command as a local process. All runs in a network namespace with only loopback.
"""

import base64
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
SERVICES = ("lmkl-scheduler", "own-scheduler")
API = "https://127.0.0.1:6443"


def kubectl(*arguments: str, text: str | None = None) -> str:
    command = ["kubectl", *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def listed(kind: str, *selector: str) -> list[dict]:
    return json.loads(kubectl("get", kind, *selector, "-o=json"))["items"]


def until(condition: Callable[[], object], what: str, seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(subprocess.CalledProcessError):
            if condition():
                print(what, flush=True)
                return
        time.sleep(1)
    raise SystemExit(f"Not so after {seconds} s: {what}")


def start(name: str, command: list[str], variables: dict | None = None) -> subprocess.Popen:
    with Path(f"{name}.log").open("w") as log:
        environment = os.environ | (variables or {})
        return subprocess.Popen(
            command, stdout=log, stderr=log, env=environment, start_new_session=True
        )


def control_plane() -> None:
    names = [
        f"{one}{tail}"
        for one in SERVICES
        for tail in ("", ".default", ".default.svc.cluster.local")
    ]
    Path("hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename} {' '.join(names)}\n")
    Path("resolv.conf").write_text("nameserver 127.0.0.1\n")
    for name in ("hosts", "resolv.conf"):
        subprocess.run(["mount", "--bind", name, f"/etc/{name}"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run([DEPLOY / "certificates.sh", "tls"], check=True, capture_output=True)
    token = secrets.token_hex()
    Path("tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    start("etcd", ["etcd", "--data-dir=etcd", "--unsafe-no-fsync"])
    flags = (
        "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --cert-dir=certs "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
        "--service-cluster-ip-range=10.0.0.0/24 --token-auth-file=tokens.csv "
        "--service-account-issuer=lmkl --service-account-key-file=tls/cert.pem "
        "--service-account-signing-key-file=tls/key.pem --disable-admission-plugins=ServiceAccount"
    )
    start("api", ["kube-apiserver", *flags.split()])
    kubectl("config", "set-cluster", "own", f"--server={API}", "--insecure-skip-tls-verify")
    kubectl("config", "set-credentials", "own", f"--token={token}")
    kubectl("config", "set-context", "own", "--cluster=own", "--user=own", "--namespace=default")
    kubectl("config", "use-context", "own")
    until(lambda: kubectl("get", "--raw=/readyz"), "The API server is ready.")
    operator = Path(find_spec("dask_kubernetes").origin).parent / "operator"
    kubectl("create", "-f", str(operator / "deployment/helm/dask-kubernetes-operator/crds"))
    flags = (
        f"--kubeconfig={os.environ['KUBECONFIG']} --leader-elect=false --secure-port=0 "
        "--controllers=deployment,replicaset,job,garbagecollector"
    )
    start("controllers", ["kube-controller-manager", *flags.split()])
    start(
        "operator",
        ["kopf", "run", "-m", "dask_kubernetes.operator.controller", "-A", "--standalone"],
    )


def content_of(kind: str, name: str) -> dict[str, str]:
    data = json.loads(kubectl("get", kind, name, "-o=json"))["data"]
    return {k: base64.b64decode(v).decode() if kind == "secret" else v for k, v in data.items()}


def run_pod(pod: dict) -> subprocess.Popen:
    """With its variables, and with its volumes in a root of its own."""
    name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
    variables = {one["name"]: one["value"] for one in container.get("env", [])}
    for source in container.get("envFrom", []):
        variables |= content_of("secret", source["secretRef"]["name"])
    args = [re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], arg) for arg in container["args"]]
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
    for mount in container.get("volumeMounts", []):
        (folder := Path(name + mount["mountPath"]).absolute()).mkdir(parents=True)
        if secret := volumes[mount["name"]].get("secret"):
            files = content_of("secret", secret["secretName"])
        else:
            files = content_of("configmap", volumes[mount["name"]]["configMap"]["name"])
        for file, text in files.items():
            (folder / file).write_text(re.sub(r'"/(tls/)', rf'"{folder.parent}/\1', text))
        args = [re.sub(f"(^|=){mount['mountPath']}/", rf"\1{folder}/", arg) for arg in args]
    return start(name, args, variables)


def kubelet() -> None:
    running: dict[str, subprocess.Popen] = {}

    def report(name: str, phase: str) -> None:
        ready = [
            {"type": kind, "status": str(phase == "Running")}
            for kind in ("Ready", "ContainersReady")
        ]
        patch = json.dumps({"status": {"phase": phase, "conditions": ready}})
        kubectl("patch", "pod", name, "--subresource=status", "-p", patch)

    while not time.sleep(1):
        with suppress(subprocess.CalledProcessError):
            pods = {pod["metadata"]["name"]: pod for pod in listed("pods")}
            for name in running.keys() - pods.keys():
                with suppress(ProcessLookupError):
                    os.killpg(running.pop(name).pid, signal.SIGKILL)
            for name, pod in pods.items():
                if name not in running and pod["spec"]["containers"][0]["image"] == "lmkl-dask":
                    running[name] = run_pod(pod)
                    report(name, "Running")
                elif pod["status"]["phase"] == "Running" and running[name].poll() is not None:
                    report(name, "Failed" if running[name].returncode else "Succeeded")


def train(table: str) -> tuple[int, str]:
    job = f'[data]\npath = "s3://bucket/features.zarr"\n[model]\nmax_iter = 3\n[cluster]\n{table}'
    Path("job.toml").write_text(job)
    done = subprocess.run(
        ["lmkl", "train", "job.toml", "--overwrite"], capture_output=True, text=True
    )
    return done.returncode, done.stderr


def check(work: Path) -> None:
    import s3fs
    from s3_proxy import environment, proxied_s3

    from lmkl_dask import status
    from lmkl_dask.data.convert import convert
    from lmkl_dask.data.examples import digits

    os.chdir(work)
    os.environ["KUBECONFIG"] = str(work / "kubeconfig")
    control_plane()
    threading.Thread(target=kubelet, daemon=True).start()
    with proxied_s3() as store:
        os.environ.update(keys := environment(store.direct_url))
        s3fs.S3FileSystem().mkdir("bucket")
        convert(digits().isel(sample=slice(300)), "s3://bucket/features.zarr")

        code, log = train('[cluster.kubernetes]\nname = "own"\nimage = "lmkl-dask"')
        assert code == 0, log
        until(
            lambda: not listed("daskclusters") + listed("pods"), "A job made and deleted its own."
        )
        code, log = train('wait_minutes = 0.2\n[cluster.kubernetes]\nimage = "none"')
        assert code == 1 and "has not started" in log, log
        until(lambda: not listed("daskclusters"), "A pod that never starts ends the job.")

        literals = [f"--from-literal={name}={value}" for name, value in keys.items()]
        kubectl("create", "secret", "generic", "lmkl-tls", "--from-file=tls")
        kubectl("create", "secret", "generic", "lmkl-storage", *literals)
        cluster = (DEPLOY / "kubernetes/cluster.yaml").read_text()
        kubectl("apply", "-f", "-", text=cluster.replace("replicas: 4", "replicas: 2"))
        kubectl("apply", "-f", str(DEPLOY / "kubernetes/nightly.yaml"))
        workers = "--selector=dask.org/component=worker"
        until(lambda: len(listed("pods", workers)) == 2, "cluster.yaml has its workers.")
        kubectl("scale", "daskworkergroup", "lmkl-default", "--replicas=1")
        until(lambda: len(listed("pods", workers)) == 1, "It scales down.")
        code, log = train('[cluster.kubernetes]\nname = "lmkl"\nimage = "lmkl-dask"')
        assert code == 2 and "already exists" in log and listed("daskclusters"), log
        print("A job neither joins nor deletes it.")
        kubectl("create", "job", "tonight", "--from=cronjob/lmkl-retrain")
        until(lambda: listed("jobs")[0]["status"].get("succeeded"), "nightly.yaml ran.", 400)
        assert status("s3://bucket/models")["state"] == "finished"


if __name__ == "__main__":
    if os.getpid() == 1:  # of its own namespace, whose other processes end with it
        check(Path(sys.argv[1]))
    else:
        folder = tempfile.mkdtemp(prefix="lmkl-kubernetes-")
        print(f"The logs are in {folder}.", flush=True)
        apart = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        sys.exit(subprocess.run([*apart, sys.executable, __file__, folder]).returncode)
