"""The simulator's parts that need no Prometheus, in unusual conditions."""

import signal
import socket
import struct
import threading

from fleetgen.cli import main
from fleetgen.commands.simulate import exporters, simulation
from tests.support import POOL, compiled, spec, write_spec


def test_scaling_a_fleet_down_does_not_refuse_it_for_its_cost_share(tmp_path):
    pools = {"train": POOL | {"nodes": 4000, "gpus_per_node": 8, "cost_per_gpu_hour": 2}}
    share = compiled(tmp_path, spec(pools, retention={})).cost.share
    result = compiled(tmp_path, spec(pools, retention={}, budgets={"cost_share": round(1.01 * share, 9)}))
    smaller, cluster = simulation.scaled(result, result.plan.clusters[0])
    assert (cluster.context.cards, smaller.cost.share > 1.01 * share) == (4096, True)


def test_a_connection_that_prometheus_drops_prints_no_traceback(capsys):
    with exporters.served() as server:
        handled, shutdown_request = threading.Event(), server.shutdown_request
        server.shutdown_request = lambda request: (shutdown_request(request), handled.set())
        with socket.create_connection(("127.0.0.1", server.server_port)) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close with a reset
            connection.sendall(b"POST / HTTP/1.1\r\nContent-Length: 100\r\n\r\npart")
        assert handled.wait(30)
    assert capsys.readouterr().err == ""


def test_under_nohup_a_hangup_stays_ignored(tmp_path, monkeypatch):
    def stop(*arguments, **options):
        raise KeyboardInterrupt

    handlers = {signal.SIGHUP: signal.SIG_IGN}
    monkeypatch.setattr(signal, "getsignal", handlers.get)
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(simulation, "simulating", stop)
    assert main(["simulate", str(write_spec(tmp_path, spec())), "--port", "0"]) == 0
    assert (handlers[signal.SIGHUP], callable(handlers[signal.SIGTERM])) == (signal.SIG_IGN, True)
