"""Specs of two clusters and a hub, for each storage backend."""

import json

from tests.support import spec

EAST = spec()["clusters"]["east"]
URL = "https://metrics.example.com/gpu"
LOGIN = {"username": {"secret": "login", "key": "user"}, "password": {"secret": "login", "key": "password"}}
REMOTE = {
    "url": "https://mimir.example.com/api/v1/push",
    "auth": LOGIN,
    "tenant": "gpu",
    "also": "DCGM_FI_DEV_ENC_UTIL",
}
BACKENDS = {
    "prometheus": {},
    "thanos": {"backend": "thanos", "bucket": {"secret": "s3", "key": "s3.yaml"}},
    "remote_write": {
        "backend": "remote_write",
        "query_url": "https://mimir.example.com/prometheus",
        "remote_write": REMOTE,
    },
    "existing": {"backend": "existing", "datasource": "thanos"},
}
HUB = {
    "cluster": "east",
    "url": URL,
    "auth": {"token": {"secret": "hub", "key": "token"}, "ca": {"secret": "hub", "key": "ca.crt"}},
    "ingress": {"class": "nginx", "tls_secret": "hub-tls"},
}


def two_clusters(**top):
    return spec(**top) | {"clusters": json.loads(json.dumps({"east": EAST, "west": EAST}))}
