"""Starts commands as users do, and watches what they listen on and connect to."""

import contextlib
import ipaddress
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID as HEAD
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

from unmirage.actors.startup import loopback_environment

BIN = Path(sys.executable).parent
STORE = 200_000_000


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


def wait_for(port):
    for _ in range(240):
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.5)
    raise TimeoutError(f"nothing came to listen on {port}")


@dataclass
class Head:
    pid: int
    environment: dict
    """For clients of the head."""
    dashboard: str

    def processes(self, title):
        """Those of the cluster whose command line, as Ray sets it, matches `title`."""
        found = []
        for process in family_of(self.pid):
            with contextlib.suppress(psutil.Error):
                found += [process] * bool(re.search(title, "".join(process.cmdline()[:1])))
        return found


@contextlib.contextmanager
def start_head(cpus, workers=None, variables=(), cwd=None):
    """On loopback. With `workers`, an autoscaler starts up to two nodes with those resources."""
    with tempfile.TemporaryDirectory() as home:  # short, as Ray's socket paths must be
        environment = os.environ | loopback_environment(Path(home)) | dict(variables)
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        environment["PATH"] = f"{BIN}{os.pathsep}{environment['PATH']}"
        names = "port", "dashboard-port", "dashboard-agent-listen-port", "ray-client-server-port"
        ports = {name: free_port() for name in names}
        address = f"127.0.0.1:{ports['port']}"
        start = f"ray start --head --block --num-cpus={cpus} --num-gpus=0 --temp-dir={home}".split()
        start += [f"--{name}={port}" for name, port in ports.items()]
        own = dict(environment)
        if workers:
            (file := Path(home, "ray_bootstrap_config.yaml")).write_text(
                json.dumps(scaling(address, workers))
            )
            start.append(f"--autoscaling-config={file}")
            own |= dict.fromkeys(
                ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], HEAD
            )
            own |= {"RAY_enable_autoscaler_v2": "1", "RAY_FAKE_CLUSTER": "1"}
            own |= {"AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        head = subprocess.Popen([*start, f"--object-store-memory={STORE}"], env=own, cwd=cwd)
        try:
            wait_for(ports["dashboard-agent-listen-port"])
            dashboard = f"http://127.0.0.1:{ports['dashboard-port']}"
            yield Head(head.pid, environment | {"RAY_ADDRESS": address}, dashboard)
        finally:
            processes = family_of(head.pid)
            head.terminate()
            end(processes, patience=10)


def scaling(address, resources):
    """For Ray's own stand-in for a cloud, whose nodes are processes on this machine."""
    # By its module, as Ray's wheel lacks the defaults that its own name would load.
    module = f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"
    provider = {"type": "external", "module": module, "gcs_address": address, "head_node_id": HEAD}
    flags = "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"
    worker = {"resources": resources | {"object_store_memory": STORE}, "max_workers": 2}
    empty = "initialization setup head_setup worker_setup head_start_ray worker_start_ray"
    return {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 30,
        "upscaling_speed": 2,
        "provider": provider | dict.fromkeys([*flags, "launch_multiple"], True),
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": worker | {"node_config": {}, "min_workers": 0},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    } | {f"{name}_commands": [] for name in empty.split()}


@contextlib.contextmanager
def start_store():
    """An S3 server on loopback with one bucket. Yields its URI, and what its clients need."""
    port = free_port()
    variables = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    variables |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    command = [BIN / "moto_server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | variables) as server:
        try:
            wait_for(port)
            httpx.put(f"http://127.0.0.1:{port}/bucket", trust_env=False).raise_for_status()
            options = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
            yield f"s3://bucket?{options}", variables
        finally:
            server.terminate()
