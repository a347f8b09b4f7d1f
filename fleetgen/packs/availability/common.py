"""Simulated faults that the tests of several availability alerts use."""

from fleetgen.model import Fault
from fleetgen.model.queries import KUBE_STATE

CARD_LOST = Fault("card-lost", "card", {"lost": True}, "The card stops reporting.")
NO_INVENTORY = Fault("inventory-absent", "cluster", {KUBE_STATE.name: "absent"}, "kube-state-metrics is gone.")
