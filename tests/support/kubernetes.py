"""A real kube-apiserver and its etcd on loopback. It has no nodes, so it validates and stores, and runs nothing."""

import json
import secrets
import ssl
import subprocess
from contextlib import contextmanager

from fleetgen.process import servers
from fleetgen.process.servers import HOST, free_port
from fleetgen.promapi.client import Client


def certificate(folder):
    """A key, and a certificate for 127.0.0.1 that is its own authority."""
    key, signed = folder / "key.pem", folder / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=fleetgen-test", "-days", "1"]
    command += ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", signed]
    subprocess.run(command, check=True, capture_output=True)
    return key, signed


@contextmanager
def api_server(folder):
    """Yields the path of a kubeconfig."""
    (key, signed), token = certificate(folder), secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    store, peers, port = f"http://{HOST}:{free_port()}", f"http://{HOST}:{free_port()}", free_port()
    url = f"https://{HOST}:{port}"
    etcd = [
        *("--data-dir=etcd", "--unsafe-no-fsync", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        ),
    ]
    api = [
        *(f"--etcd-servers={store}", f"--bind-address={HOST}", f"--advertise-address={HOST}", f"--secure-port={port}"),
        *(f"--tls-cert-file={signed}", f"--tls-private-key-file={key}", "--cert-dir=.", "--token-auth-file=tokens.csv"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        *(f"--service-account-issuer={url}", "--endpoint-reconciler-type=none", "--allow-privileged=true"),
        "--feature-gates=DRADeviceTaints=true,DRAPartitionableDevices=true,DRAConsumableCapacity=true",
        "--authorization-mode=RBAC",
        "--enable-aggregator-routing=true",  # or a chart's webhook would be dialled at its Service's address
    ]
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(signed)}}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    (folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))
    admin = Client(url, {"Authorization": f"Bearer {token}"}, ssl.create_default_context(cafile=signed))
    with (
        servers.running("etcd", *etcd, folder=folder, client=Client(store), ready="health"),
        servers.running("kube-apiserver", *api, folder=folder, client=admin, ready="readyz"),
    ):
        yield folder / "kubeconfig"
