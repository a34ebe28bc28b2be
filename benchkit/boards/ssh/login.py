"""Logs in with the keys that ssh would offer. Nothing ever prompts, so cron cannot hang."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey
from paramiko.pkey import UnknownKeyType

from benchkit.boards.ssh.settings import Hop

_UNREADABLE = (OSError, ValueError, TypeError, UnsupportedAlgorithm, paramiko.SSHException)


class Keys(AuthStrategy):
    def __init__(self, hop: Hop) -> None:
        super().__init__(paramiko.SSHConfig())
        self._hop = hop
        self.unusable: list[Path] = []

    def get_sources(self) -> Iterator[AuthSource]:
        hop = self._hop
        files = [key for path in hop.identities if (key := self._read(path))]
        named = {key.get_base64() for key in files} | set(map(_public_half, hop.identities))
        with contextlib.closing(paramiko.Agent()) as agent:
            # Named keys first: a server gives up after a few wrong ones.
            held = [key for key in agent.get_keys() if key.get_base64() in named]
            others = [] if hop.identities_only else [k for k in agent.get_keys() if k not in held]
            for key in (*files, *held, *others):
                yield InMemoryPrivateKey(hop.user, key)
        # A board fresh from its image often has a root with no password.
        yield _NoCredentials(hop.user)

    def _read(self, path: Path) -> paramiko.PKey | None:
        try:
            certificate = Path(f"{path}-cert.pub")
            return paramiko.PKey.from_path(certificate if certificate.exists() else path)
        except (*_UNREADABLE, UnknownKeyType):
            if path.exists():
                self.unusable.append(path)
            return None


class _NoCredentials(AuthSource):
    def authenticate(self, transport: paramiko.Transport) -> list[str]:
        return transport.auth_none(self.username)


def _public_half(path: Path) -> str:
    try:
        public = path if path.suffix == ".pub" else Path(f"{path}.pub")
        return public.read_text().split()[1]
    except (OSError, ValueError, IndexError):
        return ""
