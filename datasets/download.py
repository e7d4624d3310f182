"""Files from the web, with progress, resume and checksums."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import httpx
from tqdm import tqdm

from unmirage.errors import UnmirageError

_ATTEMPTS = 4


@dataclass(frozen=True)
class Downloader:
    client: httpx.Client
    mirror: str | None = None
    """Serves https://HOST/PATH as MIRROR/HOST/PATH."""

    def get(self, url: str, file: Path, md5: str | None = None, quiet: bool = False) -> Path:
        """`file` appears once it is whole. Until then its part is kept, and carried on from."""
        if file.exists():
            return file
        if self.mirror:
            url = f"{self.mirror.rstrip('/')}/{url.partition('://')[2]}"
        part = file.with_name(f".{file.name}.part")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            self._complete(url, part, quiet)
        except (httpx.HTTPError, OSError) as error:
            problem = str(error).partition("\n")[0] or type(error).__name__
            raise UnmirageError(f"cannot fetch {url}: {problem}. A new try goes on") from error
        if md5 and _md5_of(part) != md5:
            part.unlink()
            raise UnmirageError(f"{url} is not the file that was published (MD5 {md5}): try again")
        return part.replace(file)

    def _complete(self, url: str, part: Path, quiet: bool) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return self._append(url, part, quiet)
            except httpx.TransportError:
                if attempt == _ATTEMPTS:
                    raise
        return None

    def _append(self, url: str, part: Path, quiet: bool) -> None:
        held = part.stat().st_size if part.exists() else 0
        headers = {"Range": f"bytes={held}-", "Accept-Encoding": "identity"}
        with self.client.stream("GET", url, headers=headers, follow_redirects=True) as reply:
            if held and reply.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # it was whole already
            reply.raise_for_status()
            held *= reply.status_code == httpx.codes.PARTIAL_CONTENT
            size = held + int(reply.headers.get("Content-Length", 0))
            name = url.rpartition("/")[2]
            bar = tqdm(
                desc=name, total=size, initial=held, unit="B", unit_scale=True, disable=quiet
            )
            with bar, part.open("ab" if held else "wb") as file:
                for chunk in reply.iter_bytes():
                    bar.update(file.write(chunk))


def _md5_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "md5").hexdigest()
