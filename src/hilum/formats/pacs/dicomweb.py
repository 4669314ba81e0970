"""Studies in a DICOMweb archive: searched for, fetched, and given their results."""

from __future__ import annotations

import ipaddress
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset, dcmread, uid
from pydicom.datadict import keyword_for_tag, tag_for_keyword
from pydicom.tag import Tag
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from hilum.core.errors import HilumError, InputError, RefusedError, UsageError
from hilum.core.quiet import quiet_logger
from hilum.formats.dicom.derived import FILED_UNDER
from hilum.formats.dicom.reading import quiet_pydicom
from hilum.formats.pacs.matching import Match, meets, values_of
from hilum.formats.pacs.network import describe_status
from hilum.formats.pacs.spool import uid_as_name
from hilum.formats.studies import Study, case_name, digest, find_studies

MAX_MATCHES = 1_000_000
MAX_STUDY_BYTES = 32 * 2**30
TRIES = 4
BACKOFF_SECONDS = 1.0

_OPTIONS = ("limit", "fuzzymatching", "includefield")
_OF_A_STUDY = ("Patient", "Study", "Accession", "Referring", "ModalitiesInStudy")
_BUSY = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class RemoteStudy:
    """A study in an archive. Like a `Study`, it is light and can be pickled; it holds no credentials.

    Attributes:
        service: The base URL.
        series: Series UIDs or numbers that override the choice.
        patient: A digest of whom the archive files it under.
        unconfirmed: The query's keys that the archive gave no value for.
        name: The user's, for its case.
    """

    service: str
    study_uid: str
    series: tuple[str, ...] = ()
    patient: str = ""
    unconfirmed: tuple[str, ...] = ()
    name: str = ""
    series_uid = path = ""

    @property
    def case(self) -> str:
        return self.name or case_name(self.study_uid)

    @property
    def fingerprint(self) -> str:
        """Changes when the archive gains or loses one of the study's CT images, or corrects its patient."""
        images = sorted((series, sorted(instances)) for series, instances in self._instances.items())
        return digest(images, self.series, self.patient)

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
        if self.unconfirmed:
            cause = f"does not return {self.unconfirmed[0]}, so the study may not match the query: nothing was stored"
            raise InputError(self.service, cause)
        with _connected(self.service, chunk_size=2**40) as client:  # a body in one piece can be sent again
            for dataset in map(dcmread, paths):
                if dataset.StudyInstanceUID != self.study_uid:
                    raise InputError(self.service, f"the {dataset.Modality} is of another study, and was not stored")
                if dataset.SeriesInstanceUID not in _series(client, self.study_uid):
                    self._store(client, dataset)

    def _store(self, client: _Client, dataset: Dataset) -> None:
        _make_explicit(dataset)
        try:
            reply = client.store_instances([dataset], self.study_uid)
        except requests.HTTPError as error:
            if _status(error) != 409:
                raise
            reply = Dataset()
        # A refusal may come as 202, and in a reply that the client cannot parse. This finds it in JSON and in XML.
        failure = re.search(r'"00081197".*?[\[>]\s*"?(\d+)', client.reply.text, re.DOTALL)
        is_refused = failure or client.reply.status_code == 409 or reply.get("FailedSOPSequence")
        if is_refused or not (
            reply.get("ReferencedSOPSequence") or dataset.SeriesInstanceUID in _series(client, self.study_uid)
        ):
            reason = describe_status(int(failure[1])) if failure else "no reason given"
            raise InputError(self.service, f"did not take the {dataset.Modality}: {reason}")

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        """The UIDs of the CT series, under each name that `series` may use."""
        names: dict[str, set[str]] = {}
        with _connected(self.service) as client:
            for series_uid, found in _series(client, self.study_uid).items():
                if _value(found, "Modality") in ("CT", ""):
                    for name in (series_uid, _value(found, "SeriesNumber")):
                        names.setdefault(name, set()).add(series_uid)
        return names

    @cached_property
    def _instances(self) -> dict[str, set[str]]:
        names = [name.partition("/")[0] for name in self.series] or self._names
        wanted = sorted({series_uid for name in names for series_uid in self._names.get(name, ())})
        with _connected(self.service) as client:
            return {series_uid: _instances(client, self.study_uid, series_uid) for series_uid in wanted}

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
                    if (image.get("StudyInstanceUID"), image.get("SeriesInstanceUID")) != (self.study_uid, series_uid):
                        raise InputError(self.service, "sent images of another study or series than was asked for")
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
        found = list(islice(_studies(client, filters, tuple(series)), int(most) if most else None))
    if not found:
        raise InputError(service, "no study with CT matches the query")
    return found


def _studies(client: _Client, filters: Mapping[str, str], series: tuple[str, ...]) -> Iterator[RemoteStudy]:
    """Those of the archive's matches that have CT, and that its own values do not show to be no match."""
    keys = {key: value for key, value in filters.items() if key not in _OPTIONS}
    fields = sorted({*(key.partition(".")[0] for key in keys), *FILED_UNDER, "ModalitiesInStudy"})
    search = partial(client.search_for_studies, additional_params={**filters, "includefield": ",".join(fields)})
    for study_uid, study in _all_pages(client, search, "StudyInstanceUID"):
        if not _has_ct(study):
            continue
        verdicts = {}
        for key, wanted in keys.items():
            verdicts[key], tag = meets([study], key, wanted), Tag(key.partition(".")[0])
            if not verdicts[key] and not keyword_for_tag(tag).startswith(_OF_A_STUDY):
                verdicts[key] = meets([study, *_series(client, study_uid, key).values()], key, wanted)
            if filters.get("fuzzymatching") == "true" and keyword_for_tag(tag).endswith("Name"):
                verdicts[key] = verdicts[key] or None  # only the archive knows what it takes to sound alike
        if False not in verdicts.values():
            patient = digest(*(values_of([study], keyword) for keyword in FILED_UNDER))
            unconfirmed = tuple(key for key, verdict in verdicts.items() if not verdict)
            yield RemoteStudy(client.base_url, study_uid, series, patient, unconfirmed)


def _series(client: _Client, study_uid: str, *fields: str) -> dict[str, Match]:
    included = ",".join(("SeriesNumber", "Modality", "StudyInstanceUID", *(key.partition(".")[0] for key in fields)))
    search = partial(client.search_for_series, study_uid, additional_params={"includefield": included})
    found = _all_pages(client, search, "SeriesInstanceUID")
    return {key: match for key, match in found if _value(match, "StudyInstanceUID") in (study_uid, "")}


def _instances(client: _Client, study_uid: str, series_uid: str) -> set[str]:
    found = _all_pages(client, partial(client.search_for_instances, study_uid, series_uid), "SOPInstanceUID")
    return {key for key, match in found if _value(match, "SeriesInstanceUID") in (series_uid, "")}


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
        if not (is_known or key in _OPTIONS):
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
        new = {name: match for match in page if (name := _value(match, key)) not in seen}
        if not all(re.fullmatch(r"[0-9][0-9A-Za-z.]*", name) for name in new):
            raise ValueError("a match has no UID")
        has_more = "additional results" in client.reply.headers.get("Warning", "").lower()
        if len(seen) > MAX_MATCHES or (has_more and not new):
            raise InputError(client.base_url, "has more matches than can be listed: narrow the query")
        if not new:
            return
        yield from new.items()
        seen |= new.keys()
        offset += len(page)


def _has_ct(study: Match) -> bool:
    """Judged here and not by the archive, since Orthanc loses studies when it pages a search by modality."""
    modalities = re.findall(r"\w+", " ".join(values_of([study], "ModalitiesInStudy")))
    return not modalities or "CT" in modalities


def _value(match: Match, keyword: str) -> str:
    return next(iter(values_of([match], keyword)), "")


def _make_explicit(dataset: Dataset) -> None:
    """DICOMweb forbids Implicit VR. Contours stay bytes, since pydicom would take seconds to parse their numbers."""
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    for region in dataset.get("ROIContourSequence", ()):
        for contour in region.ContourSequence:
            points = contour.pop("ContourData")
            list(contour)  # gives the other elements their VR
            contour[points.tag] = points._replace(VR="DS")
            contour.set_original_encoding(False, True)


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


class _Adapter(HTTPAdapter):
    """Every request passes here, a redirected one too. A proxy gets only tunnels, and only to other machines."""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:  # type: ignore[override]
        parts = urlsplit(str(request.url))
        is_local = _is_loopback(parts.hostname or "")
        if is_local or parts.scheme != "https":
            options["proxies"] = {}
            request.headers.pop("Proxy-Authorization", None)
            if not is_local:
                request.headers.pop("Authorization", None)  # requests takes it from ~/.netrc unasked
        return super().send(request, **options)


class _Client(DICOMwebClient):
    """Also keeps the last reply, for its warnings and failure reasons."""

    reply: requests.Response

    def __init__(self, service: str, session: requests.Session, **options: Any) -> None:
        super().__init__(service, session, callback=self._note, permissive_uid=True, timeout=_timeout(), **options)
        self.set_http_retry_params(retry=False)  # its own retries ignore Retry-After and lost connections
        self.host = urlsplit(service).netloc  # it would leave the port out of the Host header

    def _note(self, response: requests.Response, **_: Any) -> None:
        self.reply = response


@contextmanager
def _connected(service: str, **options: Any) -> Iterator[_Client]:
    """A client whose errors become one line that shows neither the query nor credentials."""
    retry = Retry(
        total=TRIES - 1,
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=_BUSY,
        allowed_methods=None,  # storing an instance twice is harmless
        raise_on_status=False,
    )
    # Both loggers would show URLs with their queries.
    with quiet_logger("dicomweb_client"), quiet_logger("urllib3"), _Session() as session, quiet_pydicom():
        session.auth = _credentials(service)
        for scheme in ("http://", "https://"):
            session.mount(scheme, _Adapter(max_retries=retry))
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
        return host.removesuffix(".") == "localhost"


def _status(error: requests.RequestException) -> int | None:
    return error.response.status_code if isinstance(error, requests.HTTPError) and error.response is not None else None


def _describe(error: requests.RequestException) -> str:
    if status := _status(error):
        hint = "; set HILUM_DICOMWEB_TOKEN, or HILUM_DICOMWEB_USER and _PASSWORD" if status in (401, 403) else ""
        return f"answered HTTP {status}{hint}"
    if isinstance(error, requests.exceptions.SSLError):
        return "no trusted TLS connection; REQUESTS_CA_BUNDLE can name your certificate authority"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy does not connect to it; no_proxy can name archives to reach directly"
    if isinstance(error, requests.JSONDecodeError):
        return "its reply is not DICOMweb"
    return f"no answer in {TRIES} tries"
