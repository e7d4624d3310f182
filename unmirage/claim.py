"""Keeps two commands from writing into one folder, on a disk or on object storage."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from unmirage.errors import UnmirageError
from unmirage.storage import Place

_RENEWAL, _LAPSE = 15, 120
"""Seconds. Another machine's process cannot be looked up, so a claim lapses unless renewed."""


@contextmanager
def claim(folder: Place) -> Iterator[Place]:
    """Each command writes its own file before it looks for others', so two never both go on."""
    file, released = folder / f".claim-{uuid.uuid4().hex}", threading.Event()
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "born": _born(os.getpid())}

    def renew() -> None:
        while not released.wait(_RENEWAL):
            with suppress(UnmirageError):  # the work itself will report a full disk
                file.write_json(holder | {"renewed": time.time()})

    file.write_json(holder | {"renewed": time.time()})
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        for name in set(folder.names(".claim-*")) - {file.name}:
            with suppress(FileNotFoundError):
                _require_lapsed(folder, folder / name)
        yield file
    finally:
        released.set()
        renewer.join()
        file.delete()


def _require_lapsed(folder: Place, file: Place) -> None:
    other = file.read_json()
    if other["host"] == socket.gethostname():
        alive = _born(other["pid"]) == other["born"]
    else:
        alive = time.time() - other["renewed"] < _LAPSE
    if alive:
        raise UnmirageError(
            f"{folder} is in use by process {other['pid']} on {other['host']}: name another "
            f"--out, or wait until it ends. If that machine is gone, wait {_LAPSE} seconds"
        )
    file.delete()


def _born(pid: int) -> int | None:
    """Seconds from boot to the start of a living process, which tell it from a later namesake."""
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time())
    return None
