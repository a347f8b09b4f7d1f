"""fleetgen's `dataclass` makes classes that behave as the standard one's do."""

import copy
import dataclasses
import inspect
from dataclasses import KW_ONLY, field
from functools import cached_property

import pytest

from fleetgen.dataclass import dataclass

either = pytest.mark.parametrize("decorator", [dataclasses.dataclass, dataclass])


def card_class(decorator, **options):
    @decorator(frozen=True, **options)
    class Card:
        index: int
        notes: list = field(default_factory=list, compare=False, repr=False)
        _: KW_ONLY
        model: str = "h100"

        def __post_init__(self):
            if self.index < 0:
                raise ValueError("negative")

        @cached_property
        def name(self):
            return f"{self.model}-{self.index}"

    return Card


@either
def test_arguments_defaults_and_text(decorator):
    card = card_class(decorator)
    assert list(inspect.signature(card).parameters) == ["index", "notes", "model"]
    assert vars(card(1)) == {"index": 1, "notes": [], "model": "h100"}
    assert card(1).notes is not card(1).notes
    assert repr(card(1, ["x"], model="l4")).endswith("Card(index=1, model='l4')")
    assert dataclasses.replace(card(1), index=2).name == "h100-2"
    with pytest.raises(TypeError):
        card(1, [], "l4")
    with pytest.raises(ValueError, match="negative"):
        card(-1)


@either
def test_it_is_frozen(decorator):
    card = card_class(decorator)(1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        card.index = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del card.index
    assert copy.deepcopy(card) == card


@either
def test_equality(decorator):
    card, unique = card_class(decorator), card_class(decorator, eq=False)
    assert len({card(1), card(1, ["x"]), card(2), card(1, model="l4"), card_class(decorator)(1)}) == 4
    assert card(1) != (1, "h100")
    assert len({unique(1), unique(1)}) == 2


@either
def test_subclasses(decorator):
    class Plain(card_class(decorator)):
        pass

    @decorator(frozen=True)
    class Wider(card_class(decorator)):
        slot: int = 0

    assert Plain(1).name == "h100-1"
    assert Wider(1, [], 2) != Wider(1, [], 3)
