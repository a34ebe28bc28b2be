"""Logs in with the keys that ssh would offer. Nothing ever prompts, so cron cannot hang."""

import contextlib
import copy
import io
import socket
from collections.abc import Iterator
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as formats
from paramiko.agent import AgentSSH
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey

from benchkit.boards.ssh.settings import Hop

_UNREADABLE = (OSError, ValueError, TypeError, UnsupportedAlgorithm, paramiko.SSHException)


class Keys(AuthStrategy):
    def __init__(self, hop: Hop) -> None:
        super().__init__(paramiko.SSHConfig())
        self._hop = hop
        self.unusable: list[Path] = []

    def get_sources(self) -> Iterator[AuthSource]:
        hop = self._hop
        files = [key for path in hop.identities for key in self._read(path)]
        named = set(map(_public_half, hop.identities))
        with _Agent.at(hop.agent) as agent_keys:
            # Named keys first: a server gives up after a few wrong ones.
            held = [key for key in agent_keys if key.get_base64() in named]
            others = [] if hop.identities_only else [key for key in agent_keys if key not in held]
            for key in (*files, *held, *others):
                yield InMemoryPrivateKey(hop.user, key)
        # A board fresh from its image often has a root with no password.
        yield _NoCredentials(hop.user)

    def _read(self, path: Path) -> Iterator[paramiko.PKey]:
        """The key with each certificate that might go with it, and then by itself."""
        try:
            key = _private_key(path.read_bytes())
        except _UNREADABLE:
            if path.exists():
                self.unusable.append(path)
            return
        for certificate in (*self._hop.certificates, Path(f"{path}-cert.pub")):
            certified = copy.copy(key)
            try:
                certified.load_certificate(certificate.read_text())
            except _UNREADABLE:
                continue
            yield certified
        yield key


def _private_key(content: bytes) -> paramiko.PKey:
    """By way of OpenSSH's format, as paramiko does not read PKCS#8."""
    if b"OPENSSH PRIVATE KEY" not in content:
        content = formats.load_pem_private_key(content, None).private_bytes(
            formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
        )
    kind = type(formats.load_ssh_private_key(content, None)).__name__
    classes = {"Ed25519": paramiko.Ed25519Key, "EC": paramiko.ECDSAKey, "RSA": paramiko.RSAKey}
    for prefix, key_class in classes.items():
        if kind.startswith(prefix):
            return key_class.from_private_key(io.StringIO(content.decode()))  # type: ignore[attr-defined, no-any-return]
    raise ValueError(kind)


class _Agent(AgentSSH):
    """paramiko's own knows only SSH_AUTH_SOCK, and so not IdentityAgent."""

    @classmethod
    @contextlib.contextmanager
    def at(cls, path: str) -> Iterator[tuple[paramiko.AgentKey, ...]]:
        agent = cls()
        with contextlib.ExitStack() as stack:
            if path and hasattr(socket, "AF_UNIX"):
                connection = stack.enter_context(socket.socket(socket.AF_UNIX))
                connection.settimeout(30)
                with contextlib.suppress(OSError, paramiko.SSHException):
                    connection.connect(path)
                    agent._connect(connection)  # type: ignore[attr-defined]
            yield agent.get_keys()


class _NoCredentials(AuthSource):
    def authenticate(self, transport: paramiko.Transport) -> list[str]:
        return transport.auth_none(self.username)


def _public_half(path: Path) -> str:
    try:
        public = path if path.suffix == ".pub" else Path(f"{path}.pub")
        return public.read_text().split()[1]
    except (OSError, ValueError, IndexError):
        return ""
