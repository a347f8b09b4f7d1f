"""Finds a syntax error that both YAML parsers agree on, without the slow one reading the whole file.

libyaml is fast, but refuses a little that YAML 1.2 allows. ruamel.yaml reads that, and takes seconds over a large file.
So they take turns. Each reads as far as it can, and the entries that it finished are cut out of the text, which leaves
the other parser only the lines that open the enclosing collections, and then the place in question.
"""

from __future__ import annotations

import io
import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from types import SimpleNamespace
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError

from fleetgen.load.limits import MAX_DEPTH, MAX_VALUES, too_deep, too_many_values
from fleetgen.load.yaml_nodes import position_at

_EVENTS_IN_A_SLOW_TURN = 500

Span = tuple[int, int]  # the index of a first character, and of the one after the last


def raise_shared_error(text: str, file: str, fast_loader: Any) -> None:
    """Raises ruamel.yaml's error at the first place that both parsers refuse. The file may be valid if it returns."""
    if re.search("[\x85\u2028\u2029\ufeff]", text):  # the parsers count columns differently after these
        return
    # JSON writes an emoji as two escapes that libyaml refuses. For the syntax, any other two escapes will do.
    excerpt = _Excerpt(text, file, re.sub(r"(?<=\\u)[dD](?=[89a-fA-F])", "1", text))
    while True:
        try:
            excerpt.follow(yaml.parse(excerpt.text, fast_loader))
        except (yaml.YAMLError, ValueError, OverflowError):
            excerpt.cut()
        else:
            return
        try:
            events = YAML(typ="safe", pure=True).parse(io.StringIO(excerpt.text))  # a stream is read only as needed
            excerpt.follow(islice(events, _EVENTS_IN_A_SLOW_TURN))
        except MarkedYAMLError as error:
            if "block mapping" in (error.context or ""):  # its first entries, where it starts, may have been cut
                error.context_mark = None
            error.problem_mark, error.context_mark = map(excerpt.in_file, (error.problem_mark, error.context_mark))
            raise
        if not excerpt.cut():
            return


@dataclass
class _OpenCollection:
    is_mapping: bool
    is_flow: bool
    members: int = 0  # keys and values both count
    first: Any = None  # the mark at which its first entry starts


@dataclass
class _Excerpt:
    """What is left of a file's text after each cut."""

    whole: str
    file: str
    text: str
    finished: list[Span] = field(default_factory=list)  # what the next cut removes, in order
    removed: list[list[Span]] = field(default_factory=list)  # what each earlier cut removed

    def follow(self, events: Iterable[Any]) -> None:
        """Notes the entries that a parser finishes, until its events end or it raises."""
        opened: list[_OpenCollection] = []
        values = 0
        for event in events:
            kind = type(event).__name__
            if kind in ("MappingEndEvent", "SequenceEndEvent"):
                opened.pop()
            elif kind in ("MappingStartEvent", "SequenceStartEvent", "ScalarEvent", "AliasEvent"):
                if opened:
                    self._note_member(opened[-1], event)
                if kind.endswith("StartEvent"):
                    opened.append(_OpenCollection(kind == "MappingStartEvent", bool(event.flow_style)))
                if (values := values + 1) > MAX_VALUES or len(opened) > MAX_DEPTH:
                    at = position_at(self.whole, self.file, self._index_in_file(event.start_mark.index))
                    raise too_many_values(at) if values > MAX_VALUES else too_deep(at)

    def _note_member(self, collection: _OpenCollection, event: Any) -> None:
        collection.members += 1
        start = event.start_mark
        is_value = collection.is_mapping and collection.members % 2 == 0
        is_empty = type(event).__name__ == "ScalarEvent" and not event.value and not event.style
        if is_value or is_empty or self.text.startswith(("---", "..."), start.index):
            return  # an empty scalar has no sure place, and a cut could move the others to where they end a document
        if collection.first is None:
            collection.first = start
        elif collection.is_flow or start.column == collection.first.column:
            del self.finished[bisect_left(self.finished, (collection.first.index, 0)) :]
            self.finished.append((collection.first.index, start.index))

    def cut(self) -> bool:
        """Removes the finished entries, and says whether there were any."""
        spans, self.finished = self.finished, []
        for start, end in reversed(spans):
            self.text = self.text[:start] + self.text[end:]
        self.removed.append(spans)
        return bool(spans)

    def in_file(self, mark: Any) -> Any:
        """A parser's mark, with the line and column that it has in the whole file."""
        if mark is None:
            return None
        at = position_at(self.whole, self.file, self._index_in_file(mark.index))
        return SimpleNamespace(line=at.line - 1, column=at.column - 1)

    def _index_in_file(self, index: int) -> int:
        for spans in reversed(self.removed):
            for start, end in spans:
                if index >= start:
                    index += end - start
        return index
