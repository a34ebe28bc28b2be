"""Downloads a model into the cache: whole and verified, or not at all."""

import hashlib
import http.client
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import BinaryIO

from benchkit import __version__, cache, console
from benchkit.config.catalog import MAX_MODEL_BYTES, Download
from benchkit.errors import BenchkitError

_SILENCE_SECONDS = 30
_SLOWEST_BYTES_A_SECOND = 20_000


class DownloadError(BenchkitError):
    pass


def fetch(download: Download) -> Path:
    path = cache.folder("models") / (download.sha256 or f"url-{cache.key_of(download.url)}")
    if path.is_file() and download.sha256 in (None, cache.file_digest(path)):
        return path
    with cache.scratch_file(path.parent) as partial:
        try:
            with partial.open("wb") as file:
                _receive(download, file)
        except (OSError, ValueError, http.client.HTTPException) as fault:
            raise DownloadError(
                f"cannot download {download.label}: {_cause(fault)}. "
                "Check the network and the model's source, or give `model` a local file."
            ) from None
        partial.replace(path)
    return path


def _cause(fault: Exception) -> str:
    """Never the URL or its host: the reason is stored with the run."""
    if isinstance(fault, urllib.error.HTTPError):
        return f"the server answered {fault.code}"
    if isinstance(fault, urllib.error.URLError) and isinstance(fault.reason, Exception):
        return _cause(fault.reason)
    if isinstance(fault, _RefusedError):
        return str(fault)
    if isinstance(fault, TimeoutError):
        return f"no answer for {_SILENCE_SECONDS} s"
    if isinstance(fault, OSError) and (reason := getattr(fault, "reason", fault.strerror)):
        return str(reason)
    return type(fault).__name__


class _RefusedError(ValueError):
    pass


def _receive(download: Download, file: BinaryIO) -> None:
    request = urllib.request.Request(
        download.url, headers={"User-Agent": f"benchkit/{__version__}"}
    )
    digest, received, started = hashlib.sha256(), 0, time.monotonic()
    with urllib.request.urlopen(request, timeout=_SILENCE_SECONDS) as response:
        expected = download.size or response.length
        limit = min(expected or MAX_MODEL_BYTES, MAX_MODEL_BYTES)
        too_large = _RefusedError(f"it is larger than {limit} bytes")
        if (response.length or 0) > limit:
            raise too_large
        with console.transfer(f"downloading {download.label}", expected) as advance:
            while chunk := response.read1(1 << 20):
                received += len(chunk)
                if received > limit:
                    raise too_large
                if received < (time.monotonic() - started - 120) * _SLOWEST_BYTES_A_SECOND:
                    raise _RefusedError("it arrives at less than 20 kB/s")
                digest.update(chunk)
                file.write(chunk)
                advance(len(chunk))
    if expected and received != expected:
        raise _RefusedError(f"it ended after {received} of {expected} bytes")
    if download.sha256 not in (None, digest.hexdigest()):
        raise _RefusedError(f"its SHA-256 is {digest.hexdigest()}, not {download.sha256}")
