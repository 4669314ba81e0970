"""DICOM peers, TLS, and sending files by C-STORE."""

from __future__ import annotations

import re
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydicom import dcmread, uid
from pynetdicom import AE, evt
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from hilum.core.errors import InputError, UsageError
from hilum.core.quiet import quiet_logger
from hilum.formats.dicom.derived import IMPLEMENTATION_UID

TIMEOUT_SECONDS = 60


def check_ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise UsageError(f"an AE title has 1 to 16 ASCII characters and no backslash, got {title!r}")
    return title.strip()


@dataclass(frozen=True)
class Peer:
    """Another DICOM node."""

    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Peer:
        match = re.fullmatch(r"(.+)@\[?([^@\[\]/\s]+?)\]?:(\d{1,5})", text)
        if not match or not 0 < int(match[3]) < 2**16:
            raise UsageError(f"expected AE_TITLE@HOST:PORT, got {text!r}")
        return cls(check_ae_title(match[1]), match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class Tls:
    """PEM files for TLS 1.2 or later, in which both sides show a certificate.

    Attributes:
        authority: The certificates that those of peers must be signed by.
    """

    certificate: Path
    key: Path
    authority: Path

    def context(self, *, server: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(self.authority)
        except OSError:
            raise InputError(self.authority, "cannot be read as PEM certificates") from None
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError:
            raise InputError(f"{self.certificate}, {self.key}", "not a PEM certificate and its plain key") from None
        return context


def describe_status(status: int) -> str:
    """A C-STORE status, or the Failure Reason of STOW-RS, in words and as its code."""
    _, words = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "Unknown reason"))
    return f"{'Transfer syntax not supported' if status == 0xC122 else words} (0x{status:04X})"


def new_entity(ae_title: str) -> AE:
    entity = AE(check_ae_title(ae_title))
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = "HILUM"
    entity.connection_timeout = entity.acse_timeout = 10
    entity.dimse_timeout = entity.network_timeout = TIMEOUT_SECONDS
    entity.maximum_pdu_size = 2**20
    return entity


def _skip_delays(event: evt.Event) -> None:
    """Otherwise TCP holds back each short message, or its acknowledgement, and every image costs 40 ms more."""
    connection: Any = event.assoc.dul.socket.socket  # type: ignore[union-attr]
    for option in ("TCP_NODELAY", "TCP_QUICKACK"):  # the second is Linux's, and lapses with each reply
        if connection and hasattr(socket, option):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), 1)


WITHOUT_DELAYS: list[Any] = [(evt.EVT_CONN_OPEN, _skip_delays), (evt.EVT_DATA_SENT, _skip_delays)]


@quiet_logger("pynetdicom")  # A failure gets one line of ours instead.
def send_files(paths: Sequence[Path], peer: Peer, ae_title: str, tls: Tls | None = None) -> None:
    """Stores DICOM files, in order. Sending one again is harmless, since it keeps its UID.

    Raises:
        InputError: The peer did not take them all.
    """
    datasets = [dcmread(path) for path in paths]
    entity = new_entity(ae_title)
    for sop_class in {dataset.SOPClassUID for dataset in datasets}:
        for syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian):
            entity.add_requested_context(sop_class, syntax)
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            ae_title=peer.ae_title,
            tls_args=(tls.context(server=False), peer.host) if tls else None,
            evt_handlers=WITHOUT_DELAYS,
        )
    except OSError as error:
        raise InputError(str(peer), f"cannot be reached ({error.strerror})") from None
    if not association.is_established:
        cause = "takes neither SEG nor SR" if association.rejected_contexts else "cannot be reached"
        raise InputError(str(peer), f"rejects the AE title {ae_title}" if association.is_rejected else cause)
    try:
        for dataset in datasets:
            if dataset.SOPClassUID not in {context.abstract_syntax for context in association.accepted_contexts}:
                raise InputError(str(peer), f"does not take {dataset.SOPClassUID.name}")
            status = association.send_c_store(dataset).get("Status") if association.is_established else None
            if status is None:
                raise InputError(str(peer), "broke off")
            if code_to_category(status) not in ("Success", "Warning"):
                raise InputError(str(peer), f"refused the {dataset.Modality}: {describe_status(status)}")
    finally:
        association.release()
