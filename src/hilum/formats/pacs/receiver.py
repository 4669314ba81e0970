"""A C-STORE receiver that puts CT images into a spool."""

from __future__ import annotations

import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from socketserver import BaseServer
from typing import Any, cast

from pydicom import uid
from pynetdicom import ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from hilum.core.errors import InputError, UsageError
from hilum.core.quiet import quiet_logger
from hilum.formats.dicom.headers import CT_CLASSES
from hilum.formats.dicom.pixels import SYNTAXES
from hilum.formats.pacs.network import TIMEOUT_SECONDS, WITHOUT_DELAYS, Tls, check_ae_title, new_entity
from hilum.formats.pacs.spool import Spool, uid_as_name

MAX_ASSOCIATIONS = 10
MAX_OBJECT_BYTES = 2 * 2**30

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_LOSSY = tuple(f"1.2.840.10008.1.2.4.{number}" for number in (50, 51, 53, 55, 81, 91, 111, 112, 203))


class Receiver:
    """Listens from `start` to `stop`. An image is acknowledged only once it is on disk.

    Whatever is not a CT image is acknowledged and dropped. That includes Hilum's own results, which a routing rule
    may send back, and which the sender would retry for ever if they were refused.

    Args:
        allowed: The calling AE titles that may connect.
        log: Takes a line about a problem.
    """

    def __init__(self, spool: Spool, ae_title: str, allowed: Sequence[str], log: Callable[[str], None]) -> None:
        if not allowed:
            raise UsageError("name at least one calling AE title that may send")
        self._spool, self._log = spool, log
        self._lock, self._while_listening = threading.Lock(), ExitStack()
        self._started = time.monotonic()
        self._last_image: dict[str, float] = {}
        self._sending: dict[Association, str] = {}
        self._unanswered_bytes: Counter[Association] = Counter()
        self._entity = new_entity(ae_title)
        self._entity.require_calling_aet = [check_ae_title(title) for title in allowed]
        self._entity.require_called_aet = True
        self._entity.maximum_associations = MAX_ASSOCIATIONS
        self._entity.add_supported_context(Verification)
        # The first that the sender offers is taken. Deflate is left out, since it could inflate without bound.
        syntaxes = sorted(SYNTAXES, key=lambda syntax: syntax in _LOSSY)
        syntaxes.remove(uid.DeflatedExplicitVRLittleEndian)
        for sop_class in {*CT_CLASSES, *(str(context.abstract_syntax) for context in AllStoragePresentationContexts)}:
            self._entity.add_supported_context(
                sop_class, syntaxes if sop_class in CT_CLASSES else ALL_TRANSFER_SYNTAXES
            )

    def start(self, host: str, port: int, tls: Tls | None = None) -> int:
        """Starts listening, and returns the port, which the system picks if `port` is 0."""
        handlers: list[Any] = [
            *WITHOUT_DELAYS,
            (evt.EVT_DATA_RECV, self._count),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_REJECTED, self._rejected),
            (evt.EVT_CONN_CLOSE, self._closed),
        ]
        context = tls.context(server=True) if tls else None
        try:
            server = self._entity.make_server((host, port), evt_handlers=handlers, server_class=_Server)
        except OSError as error:
            raise InputError(f"{host}:{port}", f"cannot listen there ({error.strerror})") from None
        self._server = cast(_Server, server)
        self._server.tls, self._server.log = context, self._log
        self._while_listening.enter_context(quiet_logger("pynetdicom"))  # It would log what peers send.
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return int(self._server.server_address[1])

    def stop(self) -> None:
        with self._while_listening:
            self._server.shutdown()
            self._entity.shutdown()

    def quiet_seconds(self, study: str) -> float:
        """For how long nothing of a study has come; 0 while the connection that last brought some of it is open."""
        with self._lock:
            if study in (sent for association, sent in self._sending.items() if association.is_alive()):
                return 0.0
            return time.monotonic() - self._last_image.get(study, self._started)

    def forget(self, studies_but: Sequence[str]) -> None:
        """Frees what is known about finished studies."""
        with self._lock:
            for study in self._last_image.keys() - {*studies_but, *self._sending.values()}:
                del self._last_image[study]

    def _store(self, event: evt.Event) -> int:
        self._unanswered_bytes.pop(event.assoc, None)
        if event.request.AffectedSOPClassUID not in CT_CLASSES:
            return _SUCCESS
        try:
            study_uid, instance_uid = event.dataset.StudyInstanceUID, event.dataset.SOPInstanceUID
        except Exception:  # a parser fed damaged bytes can raise anything
            study_uid = instance_uid = None
        if not (study_uid and instance_uid):
            self._log(f"Refused an image without a study or instance UID from {event.assoc.requestor.ae_title}.")
            return _CANNOT_UNDERSTAND
        study = uid_as_name(str(study_uid))
        with self._lock:
            self._sending[event.assoc], self._last_image[study] = study, time.monotonic()
        try:
            self._spool.store(study, str(instance_uid), event.encoded_dataset())
        except OSError as error:
            self._log(f"Refused an image of study {study}: {error.strerror}.")
            return _OUT_OF_RESOURCES
        return _SUCCESS

    def _count(self, event: evt.Event) -> None:
        """An object is held in memory until it is whole, so its size needs a bound."""
        self._unanswered_bytes[event.assoc] += len(event.data)
        if self._unanswered_bytes[event.assoc] > MAX_OBJECT_BYTES:
            self._log(f"Dropped a connection that sent an object of more than {MAX_OBJECT_BYTES:,} bytes.")
            event.assoc.dul.socket.close()  # type: ignore[union-attr]

    def _rejected(self, event: evt.Event) -> None:
        request: Any = event.assoc.requestor.primitive
        reason = event.assoc.acceptor.primitive.reason_str  # type: ignore[union-attr]
        self._log(f"Rejected {request.calling_ae_title!r}, calling {request.called_ae_title!r}: {reason}.")

    def _closed(self, event: evt.Event) -> None:
        with self._lock:
            self._unanswered_bytes.pop(event.assoc, None)
            if study := self._sending.pop(event.assoc, None):
                self._last_image[study] = time.monotonic()


class _Server(ThreadedAssociationServer):
    """Shakes hands in each connection's own thread; pynetdicom does it in the one that accepts, with no timeout."""

    daemon_threads = True
    tls: ssl.SSLContext | None
    log: Callable[[str], None]

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(TIMEOUT_SECONDS)
        if self.tls:
            try:
                request = self.tls.wrap_socket(request, server_side=True)
            except OSError as error:
                self.log(f"No TLS connection with {client_address[0]}: {getattr(error, 'reason', None) or error}.")
                return
        super().finish_request(request, client_address)

    def shutdown(self) -> None:
        BaseServer.shutdown(self)  # pynetdicom's own is only for servers that it started itself
        self.server_close()
