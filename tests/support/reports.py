"""Rows of accounts in a few words, and `fleetgen report` run on them."""

import contextlib
import io
import json
from typing import NamedTuple

from fleetgen.cli import main
from tests.support import spec, write_spec
from tests.support.accounts import hourly, write_accounts


class Printed(NamedTuple):
    status: int
    out: str
    err: str


def use(start, hours, state, gpus, price=2, **row):
    """Fact rows of some GPUs that stay in one state. A price of None leaves them unpriced."""
    money = {"unpriced_gpu_seconds": gpus * 3600} if price is None else {"cost": gpus * price}
    return hourly(start, hours, state=state, gpu_seconds=gpus * 3600, **money | row)


def job(name, start, hours, gpus, activity, *, team="vision", price=2, idle=False, **usage):
    """The rows of a workload that is steady for some hours, by table. An activity of None is unmeasured."""
    key = {"team": team, "namespace": "jobs", "workload": name}
    if activity is None:
        facts = use(start, hours, "unmeasured", gpus, price, **key)
    else:
        idle_seconds = None if idle is None else gpus * (1 - activity) * 3600 * idle
        facts = use(start, hours, "busy", gpus * activity, price, **key)
        facts += use(start, hours, "stranded", gpus * (1 - activity), price, **key, idle_gpu_seconds=idle_seconds)
    usage = {"kind": "training", "peak_gpus": gpus, "peak_activity": activity, "peak_memory": 0.9} | usage
    return {"gpu_seconds": facts, "workload_hours": hourly(start, hours, **key, **usage)}


class Books:
    """A spec and a folder of accounts, whose rows are those of all the parts."""

    def __init__(self, path, *parts, **top):
        tables = {}
        for part in parts:
            for name, rows in part.items():
                tables.setdefault(name, []).extend(rows)
        self.path, self.folder = path, write_accounts(path / "accounts", "lab", **tables)
        self.spec = write_spec(path, spec(**top))

    def run(self, *arguments, spec=None):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main(["report", str(spec or self.spec), "--data", str(self.folder.path), *map(str, arguments)])
            except SystemExit as error:
                status = error.code
        return Printed(status, out.getvalue(), err.getvalue())

    def text(self, *arguments, **options):
        status, out, err = self.run(*arguments, **options)
        assert status == 0, err
        return out

    def data(self, *arguments, **options):
        return json.loads(self.text(*arguments, "--format", "json", **options))


def words(text):
    """The text without its line breaks and alignment."""
    return " ".join(text.split())
