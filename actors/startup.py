"""Joins the Ray that RAY_ADDRESS names, or starts a private one that keeps to this machine."""

import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import ray
import ray.data
import ray.train
import ray.tune
from ray._private import ray_constants

from unmirage.errors import UnmirageError

LAUNCHED = "ray_bootstrap_config.yaml"
"""The file that Ray's launcher leaves in the home folder of a cluster's head."""


@contextmanager
def running_ray() -> Iterator[None]:
    with ExitStack() as stack:
        if not ray.is_initialized():
            with _quiet_backend():
                if os.environ.get("RAY_ADDRESS"):
                    _join()
                else:
                    _start(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            stack.callback(ray.shutdown)
            # As a scheduler ends a job. Ray's own handler would print a stack trace.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        _silence()
        yield


def loopback_environment(home: Path) -> dict[str, str]:
    """What keeps Ray's processes from listening on, or calling, anything but this machine."""
    # Without this file, the dashboard asks the cloud metadata addresses where it is running.
    (home / LAUNCHED).write_text("{}")
    return {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }


def _join() -> None:
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        address = os.environ["RAY_ADDRESS"]
        raise UnmirageError(
            f"no Ray answers at RAY_ADDRESS={address}: fix it or unset it"
        ) from error


def _start(home: Path) -> None:
    # Loopback is open to every user of the machine, so the private cluster has a token too.
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    ray_constants.ENABLE_RAY_CLUSTER = False  # this process has read the variable already
    real_home = str(Path.home())
    with patch.dict(os.environ, loopback_environment(home)):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            object_store_memory=2**29,  # only names and receipts pass through it
            # Workers get the user's home back, for the model cache and any credentials.
            runtime_env={"env_vars": {"HOME": real_home}},
        )


@contextmanager
def _quiet_backend() -> Iterator[None]:
    """Ray's C++ logger warns of Ray Data's own actors, and announces being told not to."""
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    stderr = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _silence() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    for name in ("ray", "ray.data", "ray.train", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
