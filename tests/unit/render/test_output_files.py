from fleetgen.render import OutputFiles


def test_a_file_is_rendered_when_it_is_first_read_and_only_then():
    rendered = []

    def renderer(text):
        return lambda: rendered.append(text) or text

    files = OutputFiles([("b.txt", renderer("é")), ("a.txt", renderer("a"))])
    assert (list(files), len(files), "b.txt" in files, "c.txt" in files) == (["a.txt", "b.txt"], 2, True, False)
    assert rendered == []

    assert files["b.txt"] == files["b.txt"] == b"\xc3\xa9"
    assert rendered == ["é"]
    assert dict(files) == {"a.txt": b"a", "b.txt": b"\xc3\xa9"}
    assert rendered == ["é", "a"]


def test_a_copy_is_made_only_when_it_is_read_and_is_not_kept():
    made = []
    files = OutputFiles([("a", lambda: made.append("a") or "a")], copies=[("b", lambda: made.append("b") or "b")])
    assert files.rendered() is files
    assert made == ["a"]
    assert [files["a"], files["b"], files["b"]] == [b"a", b"b", b"b"]
    assert made == ["a", "b", "b"]
