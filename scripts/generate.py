"""Writes what is committed and generated: the small example's output, and the reference pages.

python -m scripts.generate
"""

from __future__ import annotations

from pathlib import Path

import fleetgen
from scripts.reference import pages

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    fleetgen.build(ROOT / "specs/minimal.yaml", ROOT / "out/minimal")
    for path, text in pages().items():
        (ROOT / path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
