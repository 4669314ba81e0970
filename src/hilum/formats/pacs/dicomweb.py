"""Studies in a DICOMweb archive: searched for, fetched, and given their results."""

from __future__ import annotations

import ipaddress
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import dcmread
from pydicom.datadict import tag_for_keyword
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from hilum.core.errors import HilumError, InputError, RefusedError, UsageError
from hilum.formats.dicom.reading import quiet_pydicom
from hilum.formats.pacs.spool import uid_as_name
from hilum.formats.studies import Study, case_name, digest, find_studies

Match = dict[str, Any]

MAX_MATCHES = 1_000_000
MAX_STUDY_BYTES = 32 * 2**30
TRIES = 4
BACKOFF_SECONDS = 1.0

_STUDY_UID, _SERIES_UID, _INSTANCE_UID = "0020000D", "0020000E", "00080018"
_MODALITY, _MODALITIES, _SERIES_NUMBER = "00080060", "00080061", "00200011"
_BUSY = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class RemoteStudy:
    """A study in an archive. Like a `Study`, it is light and can be pickled; it holds no credentials.

    Attributes:
        service: The base URL.
        series: Series UIDs or numbers that override the choice.
    """

    service: str
    study_uid: str
    series: tuple[str, ...] = ()
    series_uid = path = ""

    @property
    def case(self) -> str:
        return case_name(self.study_uid)

    @property
    def fingerprint(self) -> str:
        """Changes when the archive gains or loses one of the study's CT images."""
        return digest(sorted((series, sorted(instances)) for series, instances in self._instances.items()), self.series)

    def fetch(self, folder: Path) -> Study:
        """Downloads the CT series into an empty folder, and chooses among them as in any export."""
        if not self._instances:
            raise RefusedError(f"it has no CT series {', '.join(self.series)}".strip())
        room = MAX_STUDY_BYTES
        with _connected(self.service) as client:
            for series_uid, instances in self._instances.items():
                room -= self._fetch_series(client, series_uid, instances, folder / uid_as_name(series_uid), room)
        chosen = [name for name in self.series if name.partition("/")[0] in self._names]
        studies = find_studies(folder, series=chosen or None)
        if len(studies) > 1:
            raise RefusedError("its images belong to more than one patient or study")
        return studies[0]

    def store(self, paths: Sequence[Path]) -> None:
        """Stores those of the files that the archive does not hold yet."""
        with _connected(self.service, chunk_size=2**40) as client:  # a body in one piece can be sent again
            for dataset in map(dcmread, paths):
                if dataset.SeriesInstanceUID in self._series(client):
                    continue
                reply = client.store_instances([dataset], self.study_uid)
                # A refusal may come as 202, and in a reply that the client cannot parse.
                if reply.get("FailedSOPSequence") or not (
                    reply.get("ReferencedSOPSequence") or dataset.SeriesInstanceUID in self._series(client)
                ):
                    raise InputError(self.service, f"did not take the {dataset.Modality}; run again to retry")

    def _series(self, client: _Client) -> dict[str, Match]:
        return dict(_all_pages(client, partial(client.search_for_series, self.study_uid), _SERIES_UID))

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        """The UIDs of the CT series, under each name that `series` may use."""
        names: dict[str, set[str]] = {}
        with _connected(self.service) as client:
            for series_uid, found in self._series(client).items():
                if _value(found, _MODALITY) in ("CT", ""):
                    for name in (series_uid, _value(found, _SERIES_NUMBER)):
                        names.setdefault(name, set()).add(series_uid)
        return names

    @cached_property
    def _instances(self) -> dict[str, set[str]]:
        names = [name.partition("/")[0] for name in self.series] or self._names
        wanted = sorted({series_uid for name in names for series_uid in self._names.get(name, ())})
        with _connected(self.service) as client:
            search = partial(client.search_for_instances, self.study_uid)
            return {uid: set(dict(_all_pages(client, partial(search, uid), _INSTANCE_UID))) for uid in wanted}

    def _fetch_series(self, client: _Client, series_uid: str, expected: set[str], into: Path, room: int) -> int:
        """Returns the bytes written. A reply that breaks off, or lacks images, is asked for again."""
        into.mkdir()
        sizes: dict[str, int] = {}
        for attempt in range(TRIES):
            time.sleep(BACKOFF_SECONDS * (2**attempt - 1))
            # As stored, if the archive offers that: transcoding is slow, and may be lossy.
            images = _as_stored(client, self.study_uid, series_uid)
            try:
                for image in images:
                    path = into / f"{uid_as_name(image.SOPInstanceUID)}.dcm"
                    image.save_as(path)
                    room += sizes.get(image.SOPInstanceUID, 0) - path.stat().st_size
                    sizes[image.SOPInstanceUID] = path.stat().st_size
                    if room < 0:
                        raise RefusedError(f"its CT series exceed {MAX_STUDY_BYTES >> 30} GiB: name one with --series")
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                continue
            if expected <= sizes.keys():
                return sum(sizes.values())
        raise InputError(self.service, f"sent {len(sizes)} of the {len(expected)} images of series {series_uid}")


def find_remote_studies(url: str, series: Sequence[str] = ()) -> list[RemoteStudy]:
    """The studies with CT that match `BASE/studies?QUERY`, or the one at `BASE/studies/UID`."""
    service, filters = _parse(url)
    most = filters.pop("limit", "")
    if most and not most.isdigit():
        raise UsageError("the query's limit must be a number")
    with _connected(service) as client:
        search = partial(client.search_for_studies, additional_params=filters)
        matches = (study_uid for study_uid, study in _all_pages(client, search, _STUDY_UID) if _has_ct(study))
        found = list(islice(matches, int(most) if most else None))
    if not found:
        raise InputError(service, "no study with CT matches the query")
    return [RemoteStudy(service, study_uid, tuple(series)) for study_uid in found]


def _parse(url: str) -> tuple[str, dict[str, str]]:
    """The base URL, which messages may show, and the query, which they may not: it often names a patient."""
    try:
        parts = urlsplit(url)
        has_host = parts.hostname and parts.port != 0
    except ValueError:
        has_host = False
    if not has_host:
        raise UsageError("the DICOMweb URL has no valid host or port")
    if "@" in parts.netloc:
        raise UsageError("put credentials into HILUM_DICOMWEB_USER and HILUM_DICOMWEB_PASSWORD, not into the URL")
    if parts.fragment:
        raise UsageError("write # in a DICOMweb query as %23")
    base, study_uid = re.fullmatch(r"(.*?)(?:/studies(?:/([0-9.]+))?)?/*", parts.path).groups()  # type: ignore[union-attr]
    filters = dict(parse_qsl(parts.query, keep_blank_values=True))
    for key, value in filters.items():
        # Archives ignore what they do not understand, and take an empty value to match all: either would fetch all.
        is_known = all(tag_for_keyword(name) or re.fullmatch(r"[0-9A-Fa-f]{8}", name) for name in key.split("."))
        if not (is_known or key in ("limit", "fuzzymatching", "includefield")):
            shown = f" {key!r}" if value and key.isalnum() else ""
            raise UsageError(f"the query's key{shown} is no DICOM keyword or tag")
        if not value:
            raise UsageError(f"the query gives no value for {key}")
    if len(filters) < len(parse_qsl(parts.query)):
        raise UsageError("the query repeats a key; separate several UIDs with commas")
    if study_uid:
        filters["StudyInstanceUID"] = study_uid
    return f"{parts.scheme}://{parts.netloc}{base}", filters


def _all_pages(client: _Client, search: Callable[..., list[Match]], key: str) -> Iterator[tuple[str, Match]]:
    """Each match and its UID, once.

    The archive sets the page size, since some page wrongly when asked to. A page without the standard's warning is
    not taken for the last, since some leave it out.
    """
    seen: set[str] = set()
    offset = 0
    while page := search(offset=offset or None):
        new = {uid: match for match in page if (uid := _value(match, key)) not in seen}
        if not all(re.fullmatch(r"[0-9][0-9A-Za-z.]*", uid) for uid in new):
            raise ValueError("a match has no UID")
        if len(seen) > MAX_MATCHES or (client.has_more and not new):
            raise InputError(client.base_url, "has more matches than can be listed: narrow the query")
        if not new:
            return
        yield from new.items()
        seen |= new.keys()
        offset += len(page)


def _has_ct(study: Match) -> bool:
    """Judged here and not by the archive, since Orthanc loses studies when it pages a search by modality."""
    modalities = study.get(_MODALITIES, {}).get("Value")
    return not modalities or "CT" in re.split(r"\W", " ".join(map(str, modalities)))


def _value(match: Match, tag: str) -> str:
    return str((match.get(tag, {}).get("Value") or [""])[0])


def _as_stored(client: _Client, study_uid: str, series_uid: str) -> Iterator[Any]:
    try:
        return client.iter_series(study_uid, series_uid, media_types=(("application/dicom", "*"),))
    except requests.HTTPError as error:
        if _status(error) not in (400, 406):
            raise
        return client.iter_series(study_uid, series_uid)


class _Session(requests.Session):
    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        # The client encodes a query as a web form. Wildcards and commas need no escape, and some archives undo none.
        request.url = str(request.url).replace("+", "%20").replace("%2A", "*").replace("%3F", "?").replace("%2C", ",")
        return super().prepare_request(request)


class _Client(DICOMwebClient):
    """Also tells whether the last reply warned of further matches."""

    has_more = False

    def __init__(self, service: str, session: requests.Session, **options: Any) -> None:
        super().__init__(service, session, callback=self._note, permissive_uid=True, timeout=_timeout(), **options)
        self.set_http_retry_params(retry=False)  # its own retries ignore Retry-After and lost connections
        self.host = urlsplit(service).netloc  # it would leave the port out of the Host header

    def _note(self, response: requests.Response, **_: Any) -> None:
        self.has_more = "additional results" in response.headers.get("Warning", "").lower()


@contextmanager
def _connected(service: str, **options: Any) -> Iterator[_Client]:
    """A client whose errors become one line that shows neither the query nor credentials."""
    for library in ("dicomweb_client", "urllib3"):
        logging.getLogger(library).setLevel(logging.CRITICAL)  # they log URLs with their queries
    retry = Retry(
        total=TRIES - 1,
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=_BUSY,
        allowed_methods=None,  # storing an instance twice is harmless
        raise_on_status=False,
    )
    with _Session() as session, quiet_pydicom():
        session.auth = _credentials(service)
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        client = _Client(service, session, **options)
        try:
            yield client
        except requests.RequestException as error:
            raise InputError(service, _describe(error)) from None
        except (HilumError, OSError, MemoryError):
            raise
        except Exception:  # the client's parsers can raise anything
            raise InputError(service, "its reply is not DICOMweb") from None


def _timeout() -> float:
    text = os.environ.get("HILUM_DICOMWEB_TIMEOUT", "60")
    if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
        raise UsageError(f"HILUM_DICOMWEB_TIMEOUT must be a number of seconds, got {text!r}")
    return float(text)


def _credentials(service: str) -> Any:
    token, user = (os.environ.get(f"HILUM_DICOMWEB_{name}", "").strip() for name in ("TOKEN", "USER"))
    if not (token or user):
        return None
    parts = urlsplit(service)
    if parts.scheme != "https" and not _is_loopback(parts.hostname or ""):
        raise UsageError("credentials are sent only over https, or to this machine")
    if not token:
        return user.encode(), os.environ.get("HILUM_DICOMWEB_PASSWORD", "").encode()
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError("HILUM_DICOMWEB_TOKEN must hold the token alone, without spaces")

    def add_token(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    return add_token


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _status(error: requests.RequestException) -> int | None:
    return error.response.status_code if isinstance(error, requests.HTTPError) and error.response is not None else None


def _describe(error: requests.RequestException) -> str:
    if status := _status(error):
        hint = "; set HILUM_DICOMWEB_TOKEN, or HILUM_DICOMWEB_USER and _PASSWORD" if status in (401, 403) else ""
        return f"answered HTTP {status}{hint}"
    if isinstance(error, requests.exceptions.SSLError):
        return "no trusted TLS connection; REQUESTS_CA_BUNDLE can name your certificate authority"
    if isinstance(error, requests.JSONDecodeError):
        return "its reply is not DICOMweb"
    return f"no answer in {TRIES} tries"
