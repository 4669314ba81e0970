"""The DICOMweb client against Orthanc, and against a stand-in that misbehaves on request."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pydicom
import pytest

from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.formats.pacs import dicomweb
from hilum.formats.pacs.dicomweb import RemoteStudy, find_remote_studies
from hilum.formats.studies import find_studies, read_only_scan, read_scan


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(dicomweb, "BACKOFF_SECONDS", 0)


def uids(tag, values):
    return json.dumps([{tag: {"vr": "UI", "Value": [value]}} for value in values]).encode()


@pytest.fixture
def archive():
    """Starts a server whose replies are `answer(path, query)`: status, headers and body."""
    servers = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.server.seen.append(self.headers)
                url = urlsplit(self.path)
                status, headers, body = answer(url.path, {key: value[0] for key, value in parse_qs(url.query).items()})
                self.send_response(status)
                for header in (
                    {"Content-Type": "application/dicom+json", "Content-Length": len(body)} | headers
                ).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/rs"
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_search_fetch_and_fingerprint_with_orthanc(orthanc, tiny_study, tmp_path):
    studies = [tiny_study(PatientID=f"P{number}") for number in range(3)]
    for paths in (studies[0][:9], *studies[1:], tiny_study(PatientID="P9", Modality="MR"), tiny_study(PatientID="Q")):
        orthanc.upload(paths)
    base = f"{orthanc.url}/dicom-web"
    assert len(find_remote_studies(f"{base}/studies?PatientID=P*")) == 3
    assert len(find_remote_studies(f"{base}?PatientName=Phan*&limit=2")) == 2

    (local,) = find_studies(studies[0][0].parent)
    (before,) = find_remote_studies(f"{base}/studies/{local.study_uid}")
    fingerprint = before.fingerprint
    orthanc.upload(studies[0][9:])
    (remote,) = find_remote_studies(f"{base}/studies?PatientID=P0")
    assert remote.fingerprint != fingerprint
    (tmp_path / "fetched").mkdir()
    fetched = remote.fetch(tmp_path / "fetched")
    assert remote.case == fetched.case == local.case
    assert np.array_equal(read_scan(fetched).volume.array, read_only_scan(studies[0][0].parent).volume.array)
    with pytest.raises(RefusedError, match="no CT series 7"):
        find_remote_studies(f"{base}/studies?PatientID=P0", ["7"])[0].fetch(tmp_path / "fetched")


def test_errors_show_neither_query_nor_credentials(orthanc, monkeypatch, caplog):
    url = f"{orthanc.url}/dicom-web/studies?PatientName=Quimby"
    with pytest.raises(InputError, match=r"dicom-web: no study with CT matches the query$"):
        find_remote_studies(url)
    monkeypatch.setenv("HILUM_DICOMWEB_PASSWORD", "wrong-one")
    with caplog.at_level("DEBUG"), pytest.raises(InputError, match="answered HTTP 401; set HILUM") as error:
        find_remote_studies(url)
    assert not any(secret in f"{error.value}{caplog.text}" for secret in ("Quimby", "wrong-one"))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://me:hunter2@127.0.0.1:{port}/rs/studies", "not into the URL"),
        ("http://127.0.0.1:{port}/rs/studies?PatientId=7", "'PatientId' is no DICOM keyword"),
        ("http://127.0.0.1:{port}/rs/studies?PatientID=", "gives no value for PatientID"),
        ("http://127.0.0.1:{port}/rs/studies?PatientID=1&PatientID=2", "repeats a key"),
        ("http://127.0.0.1:{port}/rs/studies?PatientID=1#2", "%23"),
        ("http://127.0.0.1:port/rs", "no valid host or port"),
    ],
)
def test_a_query_that_could_match_too_much_is_never_sent(archive, url, message):
    server = archive(lambda *_: (204, {}, b""))
    with pytest.raises(UsageError, match=message) as error:
        find_remote_studies(url.format(port=server.server_port))
    assert "hunter2" not in str(error.value)
    assert server.seen == []


def test_a_query_arrives_as_typed(archive):
    queries = []
    server = archive(lambda _, query: queries.append(query) or (200, {}, uids("0020000D", ["1.2"])))
    find_remote_studies(f"{server.url}/studies?PatientName=van Röe^A*&PatientID=a%26b%2Bc")
    assert (queries[0]["PatientName"], queries[0]["PatientID"]) == ("van Röe^A*", "a&b+c")


def test_a_token_goes_to_this_machine_or_over_tls_only(archive, monkeypatch):
    server = archive(lambda *_: (200, {}, uids("0020000D", ["1.2"])))
    monkeypatch.setenv("HILUM_DICOMWEB_TOKEN", "abc.def\n")
    find_remote_studies(server.url)
    assert server.seen[0]["Authorization"] == "Bearer abc.def"
    assert server.seen[0]["Host"] == f"127.0.0.1:{server.server_port}"
    monkeypatch.setattr(dicomweb, "_is_loopback", lambda host: False)
    with pytest.raises(UsageError, match="only over https"):
        find_remote_studies(server.url)


def test_pages_that_the_archive_caps(archive):
    everything = [f"1.2.{number}" for number in range(7)]

    def answer(_, query):
        page = everything[int(query.get("offset", 0)) :][:3]
        warning = {"Warning": '299 rs: "There are additional results that can be requested"'}
        return (200, warning, uids("0020000D", page)) if page else (204, {}, b"")

    assert [study.study_uid for study in find_remote_studies(archive(answer).url)] == everything


def test_an_archive_that_caps_pages_and_ignores_the_offset_is_an_error(archive):
    warning = {"Warning": '299 rs: "There are 4 additional results that can be requested"'}
    with pytest.raises(InputError, match="has more matches than can be listed"):
        find_remote_studies(archive(lambda *_: (200, warning, uids("0020000D", ["1.2", "1.3"]))).url)


def test_a_busy_archive_is_asked_again_when_it_says(archive):
    replies = iter([(503, {"Retry-After": "1"}, b""), (429, {}, b""), (200, {}, uids("0020000D", ["1.2"]))])
    server, started = archive(lambda *_: next(replies, (204, {}, b""))), time.monotonic()
    assert len(find_remote_studies(server.url)) == 1
    assert time.monotonic() - started >= 1


@pytest.mark.parametrize(
    ("answer", "message", "tries"),
    [
        (lambda *_: (503, {}, b""), "answered HTTP 503", 4),
        (lambda *_: (404, {}, b""), "answered HTTP 404", 1),
        (lambda *_: (200, {}, b"<html>Please log in</html>"), "its reply is not DICOMweb", 1),
        (lambda *_: (200, {}, uids("0020000D", ["../../admin"])), "its reply is not DICOMweb", 1),
        (lambda *_: time.sleep(2), "no answer in 4 tries", 4),
    ],
)
def test_failures_end_in_one_line(archive, monkeypatch, wait_until, answer, message, tries):
    monkeypatch.setenv("HILUM_DICOMWEB_TIMEOUT", "0.2" if "no answer" in message else "30")
    server = archive(answer)
    with pytest.raises(InputError, match=f"^{server.url}: {message}$"):
        find_remote_studies(f"{server.url}/studies?PatientID=1")
    wait_until(lambda: len(server.seen) == tries, seconds=5)


@pytest.mark.parametrize(("faults", "works"), [(["cut", "short"], True), (["short"] * 4, False)])
def test_a_download_that_breaks_off_is_repeated_and_never_used(archive, tiny_study, tmp_path, faults, works):
    paths, faults = tiny_study(), iter(faults)
    headers = [pydicom.dcmread(path) for path in paths]

    def answer(path, query):
        if path.endswith(("/series", "/instances")) and "offset" in query:
            return 204, {}, b""
        if path.endswith("/series"):
            return 200, {}, uids("0020000E", [headers[0].SeriesInstanceUID])
        if path.endswith("/instances"):
            return 200, {}, uids("00080018", [header.SOPInstanceUID for header in headers])
        fault = next(faults, None)
        parts = [b"--b\r\nContent-Type: application/dicom\r\n\r\n%s\r\n" % one.read_bytes() for one in paths]
        body = b"".join(parts[:9] if fault else parts) + b"--b--"
        kind = 'multipart/related; type="application/dicom"; boundary=b'
        return 200, {"Content-Type": kind, "Content-Length": len(body) + 99 * (fault == "cut")}, body

    remote = RemoteStudy(archive(answer).url, headers[0].StudyInstanceUID)
    (tmp_path / "fetched").mkdir()
    if works:
        assert len(remote.fetch(tmp_path / "fetched").series.images) == 10
    else:
        with pytest.raises(InputError, match="sent 9 of the 10 images"):
            remote.fetch(tmp_path / "fetched")


def test_a_store_that_is_accepted_in_part_is_a_failure(archive, tiny_study):
    failed = json.dumps({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [272]}}]}}).encode()
    server = archive(lambda path, _: (204, {}, b"") if path.endswith("/series") else (202, {}, failed))
    with pytest.raises(InputError, match="did not take the CT"):
        RemoteStudy(server.url, "1.2").store(tiny_study()[:1])
