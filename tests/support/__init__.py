"""What the tests have in common. The helpers that most of them use can be imported from here."""

from tests.support.commands import fleetgen
from tests.support.outputs import documents, manifests, unpack
from tests.support.promtool import ask, simulate
from tests.support.specs import EXAMPLES, POOL, ROOT, compiled, example, refusal, spec, write_spec

__all__ = [
    "EXAMPLES",
    "POOL",
    "ROOT",
    "ask",
    "compiled",
    "documents",
    "example",
    "fleetgen",
    "manifests",
    "refusal",
    "simulate",
    "spec",
    "unpack",
    "write_spec",
]
