"""Simulated faults and queries that several availability alerts use."""

from fleetgen.model import Fault
from fleetgen.model.queries import KUBE_STATE

CARD_LOST = Fault("card-lost", "card", {"lost": True}, "The card stops reporting.")
NO_INVENTORY = Fault("inventory-absent", "cluster", {KUBE_STATE.name: "absent"}, "kube-state-metrics is gone.")

# Each kubelet renews its lease every ten seconds. The newest lease counts, so a node that is down changes nothing.
INVENTORY_IS_OLD = 'time() - max(kube_lease_renew_time{namespace="kube-node-lease"}) > 10 * 60'
