"""Checks a server's key against known_hosts. By itself, fabric accepts any key."""

import base64
import contextlib
import hmac
import re
from collections.abc import Iterator
from typing import Any

import paramiko

from benchkit import console
from benchkit.boards.board import LinkError
from benchkit.boards.ssh.settings import Hop


class KnownHosts(paramiko.MissingHostKeyPolicy):
    """paramiko is given no keys, so it asks about each: its own reader fails on wildcards."""

    def __init__(self, hop: Hop) -> None:
        self._hop = hop
        self._entries = list(_entries(hop))

    def transport(self, *arguments: Any, **options: Any) -> paramiko.Transport:
        """One that asks first for the kinds of key on record, as a server may have several."""
        transport = paramiko.Transport(*arguments, **options)
        known = {kind for marker, kind, _ in self._entries if not marker}
        security = transport.get_security_options()
        security.key_types = sorted(
            security.key_types,
            key=lambda kind: re.sub("^rsa-sha2-.*", "ssh-rsa", kind) not in known,
        )
        return transport

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        hop, offered = self._hop, key.get_base64()
        markers = {marker for marker, _, recorded in self._entries if recorded == offered}
        shown = f"the host key of {hop.alias} ({key.get_name()} {key.fingerprint})"
        if "@revoked" in markers:
            raise LinkError(f"{shown} is revoked in known_hosts. Give the board a new key.")
        if "" in markers:
            return
        if any(not marker for marker, _, _ in self._entries):
            raise LinkError(
                f"{shown} is not the one in known_hosts. If the board was reinstalled, run "
                f"`ssh-keygen -R '{hop.known_as}'`, then log in once with ssh."
            )
        if not hop.accept_new_key:
            raise LinkError(
                f"{shown} is not in known_hosts. Log in once with ssh to check and record it."
            )
        console.warn(f"trusting {shown} on first use, as StrictHostKeyChecking allows")
        with contextlib.suppress(OSError, IndexError), hop.known_hosts[0].open("a") as file:
            file.write(f"\n{hop.known_as} {key.get_name()} {offered}\n")


def _entries(hop: Hop) -> Iterator[tuple[str, str, str]]:
    """The (marker, kind, key) of each line about this host."""
    for path in hop.known_hosts:
        try:
            lines = path.read_text("utf-8-sig", errors="replace").splitlines()
        except OSError:
            continue
        for words in map(str.split, lines):
            marker = words.pop(0) if words and words[0].startswith("@") else ""
            if len(words) >= 3 and not words[0].startswith("#") and _names(words[0], hop.known_as):
                yield marker, words[1], words[2]


def _names(patterns: str, host: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            salt, digest = map(base64.b64decode, patterns[3:].split("|"))
        except ValueError:
            return False
        return hmac.digest(salt, host.encode(), "sha1") == digest
    matched = [
        pattern.startswith("!")
        for pattern in patterns.lower().split(",")
        if re.fullmatch(
            re.escape(pattern.lstrip("!")).replace(r"\*", ".*").replace(r"\?", "."), host
        )
    ]
    return bool(matched) and not any(matched)
