"""Starts commands as users do, and watches what they listen on and connect to."""

import contextlib
import ipaddress
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent


@dataclass
class Finished:
    code: int
    output: str
    addresses: set
    """Both ends of every socket that the command or its descendants were seen to hold."""
    survivors: list

    @property
    def beyond_loopback(self):
        return {
            a for a in self.addresses if not ipaddress.ip_address(a.split(":ffff:")[-1]).is_loopback
        }


def family_of(pid):
    with contextlib.suppress(psutil.Error):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def addresses_of(pids):
    sockets = (s for s in psutil.net_connections("tcp") if s.pid in pids)
    return {end.ip for held in sockets for end in (held.laddr, held.raddr) if end}


def heed_ctrl_c():
    """A test run in the background inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def watch(*command, meanwhile=lambda process: None, also=None, timeout=400, **options):
    """Runs `command` to its end. `also` is a further process whose sockets count."""
    addresses, seen, deadline = set(), set(), time.monotonic() + timeout
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, preexec_fn=heed_ctrl_c, **options
        )
        try:
            while process.poll() is None and time.monotonic() < deadline:
                seen.update(ours := family_of(process.pid))
                addresses |= addresses_of({p.pid for p in ours + (family_of(also) if also else [])})
                meanwhile(process)
                time.sleep(0.4)
        finally:
            survivors = end(seen, patience=10)
        log.seek(0)
        return Finished(process.returncode, log.read(), addresses, survivors)


def end(processes, patience):
    """Kills those of `processes` that do not end by themselves, and returns them."""
    _, alive = psutil.wait_procs(processes, timeout=patience)
    survivors = []
    for process in alive:
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                survivors.append(process.name())
                process.kill()
    return survivors


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
