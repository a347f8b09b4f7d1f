"""A script that puts the dashboards into their folders through Grafana's HTTP API, as a host has no sidecar."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator

from fleetgen import names
from fleetgen.plan.dashboards.layout import layouts
from fleetgen.plan.model import Plan
from fleetgen.spec.sections.ruler import hosted_clusters
from fleetgen.targets.artifacts import Artifact, Script, Step

SCRIPT_PATH = "hosted/load-dashboards.sh"

_FUNCTIONS = r"""set -eu
: "${GRAFANA_URL:?}" "${GRAFANA_TOKEN:?}"
cd "$(dirname "$0")/.."

api() {
  path=$1
  shift
  curl --silent --show-error --fail-with-body --header "Authorization: Bearer $GRAFANA_TOKEN" \
    --header "Content-Type: application/json" "$@" "${GRAFANA_URL%/}/api/$path"
  status=$?
  echo
  return $status
}

# folder UID JSON
folder() {
  api "folders/$1" > /dev/null 2>&1 || api folders --data-binary "$2" || exit 1
}

# dashboard FOLDER_UID FILE
dashboard() {
  body=$(jq --arg folder "$1" --arg source "${GRAFANA_DATASOURCE:-}" '
    (.templating.list[] | select($source != "" and .type == "datasource" and .query == "prometheus") | .current)
      = {text: $source, value: $source}
    | {dashboard: ., folderUid: $folder, overwrite: true}' "$2")
  printf '%s' "$body" | api dashboards/db --data-binary @- || exit 1
}
"""


def artifacts(plan: Plan) -> Iterator[Artifact]:
    by_folder: dict[str, list[str]] = {}
    for file in (file for layout in layouts(plan) for file in layout.files):
        by_folder.setdefault(file.folder, []).append(file.path)
    lines = []
    for title, paths in by_folder.items():
        uid = names.slug(title, limit=40)
        lines += ["", shlex.join(("folder", uid, json.dumps({"uid": uid, "title": title})))]
        lines += [shlex.join(("dashboard", uid, path)) for path in paths]
    yield Script(SCRIPT_PATH, _FUNCTIONS + "\n".join(lines) + "\n")
    text = (
        "Export `GRAFANA_URL`, and as `GRAFANA_TOKEN` a service account's token that may write folders and dashboards. "
        "`GRAFANA_DATASOURCE` is the uid of the tenant's Prometheus data source, which on Grafana Cloud is "
        "`grafanacloud-prom`. The script needs `curl` and `jq`. It overwrites the fleet's dashboards, and deletes none."
    )
    first = hosted_clusters(plan.fleet)[0].name
    yield Step(first, 84, "Load the dashboards into the hosted Grafana", text, (f"sh {SCRIPT_PATH}",))
