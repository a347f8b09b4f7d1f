"""Simulated faults that the tests of several availability alerts use."""

from fleetgen.model import Fault

CARD_LOST = Fault("card-lost", "card", {"lost": True}, "The card stops reporting.")
