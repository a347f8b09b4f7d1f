"""Runs other programs: promtool, Helm, Git, and servers on loopback."""
