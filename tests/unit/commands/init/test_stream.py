"""Nodes that are read one at a time are those that reading the whole text gives."""

import io
import json

import pytest
import yaml

from fleetgen.commands.init import stream
from fleetgen.commands.init.files import load_nodes
from fleetgen.commands.init.nodes import read_nodes

NODE = {
    "kind": "Node",
    "metadata": {"name": "n1", "labels": {"a": "b"}, "annotations": {"note": "é"}, "managedFields": [{"x": 1}]},
    "status": {"capacity": {"gpu": "8"}, "allocatable": {"gpu": "7"}, "images": [{"names": ["large"]}]},
}
SLICE = {
    "kind": "ResourceSlice",
    "metadata": {"name": "s"},
    "spec": {"nodeName": "n1", "driver": "d", "pool": {"name": "p"}, "devices": [{"attributes": {"a": {"int": 1}}}]},
}
POD = {"kind": "Pod", "metadata": {"annotations": {"gpu-fraction": "0.5"}}, "spec": {"nodeName": "n1", "volumes": []}}
LIST = {"size": 1.25e10, "items": [NODE, SLICE, POD], "kind": "List"}
TEXTS = {
    "json": json.dumps(LIST, indent=4),
    "array": json.dumps(LIST["items"]),
    "joined": "\n".join(map(json.dumps, [*LIST["items"], {"items": []}])),
    "yaml": yaml.safe_dump(LIST),
    "documents": yaml.safe_dump_all(LIST["items"]),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", TEXTS)
def test_each_form_gives_the_same_node(tmp_path, form, encoding):
    (path := tmp_path / "nodes").write_bytes(TEXTS[form].replace("\n", "\r\n").encode(encoding))
    (node,) = load_nodes(str(path))
    assert vars(node) == vars(read_nodes(TEXTS[form], "nodes")[0])
    assert (node.capacity, node.kai_pods, node.slices["d"].devices) == ({"gpu": 8}, True, ({"a": "1"},))


@pytest.mark.parametrize("form", TEXTS)
def test_what_init_does_not_read_is_not_kept_wherever_the_text_is_cut(monkeypatch, form):
    whole = stream.slim_documents(io.StringIO(TEXTS[form]))
    assert "n1" in str(whole)
    assert not any(word in str(whole) for word in ("large", "managedFields", "volumes"))
    for size in range(1, 30):
        monkeypatch.setattr(stream, "_CHUNK", size)
        assert stream.slim_documents(io.StringIO(TEXTS[form])) == whole


@pytest.mark.parametrize("text", [TEXTS["json"][:-9], "a: &a b\nc: *a", "? [a]\n: b", "- " * 500 + "a"])
def test_anything_unusual_is_left_to_the_reader_of_whole_texts(text):
    assert stream.slim_documents(io.StringIO(text)) is None
