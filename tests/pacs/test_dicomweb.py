"""The DICOMweb client against Orthanc, and against a stand-in that misbehaves on request."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pydicom
import pytest

from hilum.core.errors import InputError, RefusedError, UsageError
from hilum.core.specs import load_labels
from hilum.formats.dicom.derived import item
from hilum.formats.dicom.rtstruct import write_rtstruct
from hilum.formats.dicom.segmentation import write_segmentation
from hilum.formats.pacs import dicomweb
from hilum.formats.pacs.dicomweb import RemoteStudy, find_remote_studies
from hilum.formats.pacs.matching import meets
from hilum.formats.studies import find_studies, read_only_scan, read_scan


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(dicomweb, "BACKOFF_SECONDS", 0)


def uids(tag, values):
    return json.dumps([{tag: {"vr": "UI", "Value": [value]}} for value in values]).encode()


def match(**values):
    return item(**values).to_json_dict()


def page(query, *matches):
    return (204, {}, b"") if "offset" in query else (200, {}, json.dumps(matches).encode())


@pytest.fixture
def archive():
    """Starts a server whose replies are `answer(path, query)`: status, headers and body."""
    servers = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.server.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
                self.server.lines.append(self.requestline)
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

            do_POST = do_CONNECT = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/rs"
        server.bodies, server.lines = [], []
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


def failed(reason):
    return json.dumps({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}}).encode()


XML = b'<DicomAttribute tag="00081197" vr="US" keyword="FailureReason"><Value number="1">290</Value></DicomAttribute>'


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((202, {}, failed(0x0110)), r"Processing Failure \(0x0110\)"),
        ((409, {}, failed(0xC122)), r"Transfer syntax not supported \(0xC122\)"),
        ((409, {"Content-Type": "application/dicom+xml"}, XML), r"SOP Class Not Supported \(0x0122\)"),
        ((409, {"Content-Type": "text/plain"}, b"Quimby is locked"), "no reason given"),
    ],
)
def test_a_refused_store_shows_its_reason(archive, tiny_study, reply, message):
    server = archive(lambda path, _: (204, {}, b"") if path.endswith("/series") else reply)
    with pytest.raises(InputError, match=f"did not take the CT: .*{message}$"):
        RemoteStudy(server.url, "1.2").store(tiny_study(StudyInstanceUID="1.2")[:1])


def test_results_are_stored_with_explicit_vr(orthanc, tiny_study, tmp_path):
    orthanc.upload(paths := tiny_study())
    scan = read_only_scan(paths[0].parent)
    maps = [(scan.volume.with_array(scan.volume.array < -500), load_labels("lungs"))]
    write_rtstruct(scan, maps, tmp_path / "rt")
    write_segmentation(scan, maps, tmp_path / "seg")
    (remote,) = find_remote_studies(f"{orthanc.url}/dicom-web/studies?PatientName=phantom*&ConvolutionKernel=STANDARD")
    remote.store([tmp_path / "rt", tmp_path / "seg"])
    ((_, seg),) = orthanc.held("SEG")
    assert seg.file_meta.TransferSyntaxUID == pydicom.uid.ExplicitVRLittleEndian
    assert seg.PixelData == pydicom.dcmread(tmp_path / "seg").PixelData
    ((_, stored),) = orthanc.held("RTSTRUCT")
    assert stored.file_meta.TransferSyntaxUID == pydicom.uid.ExplicitVRLittleEndian
    assert stored.ROIContourSequence == pydicom.dcmread(tmp_path / "rt").ROIContourSequence


def test_a_contour_too_long_for_explicit_vr_is_stored_whole(orthanc, tiny_study):
    (path, *_), contour = tiny_study(StudyInstanceUID="1.2", Modality="RTSTRUCT"), pydicom.Dataset()
    contour.ContourData = [f"{number / 8}" for number in range(30_000)]
    dataset = pydicom.dcmread(path)
    dataset.ROIContourSequence = [item(ContourSequence=[contour])]
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    dataset.save_as(path)
    RemoteStudy(f"{orthanc.url}/dicom-web", "1.2").store([path])
    ((_, stored),) = orthanc.held("RTSTRUCT")
    element = stored.ROIContourSequence[0].ContourSequence[0]["ContourData"]
    assert (element.VR, list(map(float, element.value.split(b"\\")))) == ("UN", list(contour.ContourData))


def test_a_series_number_is_asked_for(archive):
    def answer(path, query):
        if path.endswith("/instances"):
            return page(query, match(SOPInstanceUID="1.2.3.4"))
        number = {"SeriesNumber": 7} if "SeriesNumber" in query["includefield"].split(",") else {}
        return page(query, match(SeriesInstanceUID="1.2.3", **number))

    server = archive(answer)
    assert RemoteStudy(server.url, "1.2", ("7",)).fingerprint
    assert any("/series/1.2.3/instances" in line for line in server.lines)


@pytest.mark.parametrize(
    ("keyword", "value", "wanted", "verdict"),
    [
        ("PatientID", "P12", "P1", False),
        ("PatientID", "P[1]2", "P[1]?", True),
        ("PatientID", "", "P1", False),
        ("PatientID", "", "*", True),
        ("PatientName", "Röe^Ann^^", "ROE^ANN", True),
        ("PatientName", "Roe", "Roe^*", True),
        ("PatientName", "Roeder^Ann", "Roe^*", False),
        ("PatientName", "Yamada^Taro=山田^太郎", "山田*", True),
        ("StudyDate", "20250131", "20250101-20250131", True),
        ("StudyDate", "20250201", "-20250131", False),
        ("StudyDate", "20241231", "20250101-", False),
        ("StudyDate", "", "-20250131", False),
        ("StudyTime", "120059.5", "0800-1200", True),
        ("StudyInstanceUID", "1.2", "1.23,1.2", True),
        ("StudyInstanceUID", "1.23", "1.2", False),
        ("ModalitiesInStudy", ["SR", "CT"], "CT", True),
        ("SeriesNumber", 2, "02", True),
    ],
)
def test_matching(keyword, value, wanted, verdict):
    assert meets([match(**{keyword: value})], keyword, wanted) is verdict


def test_an_archive_that_ignores_the_query_gets_results_for_true_matches_only(archive, tiny_study):
    def answer(path, query):
        if path.endswith("/series"):
            return page(query, match(SeriesInstanceUID="1.9", BodyPartExamined="CHEST" if "/1.1/" in path else "HEAD"))
        return page(query, *(match(StudyInstanceUID=f"1.{n}", PatientID=f"P{n}") for n in range(3)))

    server = archive(answer)
    for query in ("?PatientID=P1", "?00100020=P1", "/1.1", "?BodyPartExamined=CHEST"):
        assert [(one.study_uid, one.unconfirmed) for one in find_remote_studies(f"{server.url}/studies{query}")] == [
            ("1.1", ())
        ]
    paths = tiny_study(StudyInstanceUID="1.0")[:1]
    with pytest.raises(InputError, match="does not return AccessionNumber"):
        find_remote_studies(f"{server.url}/studies?AccessionNumber=7")[0].store(paths)
    with pytest.raises(InputError, match="the CT is of another study"):
        RemoteStudy(server.url, "1.1").store(paths)
    assert not any(server.bodies)


def test_a_corrected_patient_changes_the_fingerprint(orthanc, tiny_study):
    paths, fingerprints = tiny_study(), set()
    for name in ("Wrong^One", "Right^One"):
        for path in paths:
            dataset, stream = pydicom.dcmread(path), BytesIO()
            dataset.PatientName = name
            dataset.save_as(stream)
            study = orthanc.call("POST", "/instances", data=stream.getvalue()).json()["ParentStudy"]
        fingerprints.add(find_remote_studies(f"{orthanc.url}/dicom-web")[0].fingerprint)
        orthanc.call("DELETE", f"/studies/{study}")
    assert len(fingerprints) == 2


@pytest.fixture(params=["{}_proxy", "ALL_PROXY"])
def proxy(archive, monkeypatch, request):
    """Named by the environment; it forwards nothing."""
    server = archive(lambda *_: (403, {}, b""))
    for name in ("no", "http", "https", "all"):
        for spelling in (f"{name}_proxy", f"{name}_proxy".upper()):
            monkeypatch.delenv(spelling, raising=False)
    for scheme in ("http", "https"):
        monkeypatch.setenv(request.param.format(scheme), f"http://me:hunter2@127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HILUM_DICOMWEB_TOKEN", "abc.def")
    return server


def test_this_machine_is_never_reached_through_a_proxy(archive, proxy):
    server = archive(lambda *_: (200, {}, uids("0020000D", ["1.2"])))
    moved = archive(lambda *_: (307, {"Location": f"{server.url}/studies?PatientID=1"}, b""))
    for url in (server.url, server.url.replace("127.0.0.1", "localhost"), moved.url):
        assert len(find_remote_studies(f"{url}/studies?PatientID=1")) == 1
    with pytest.raises(InputError, match="no trusted TLS connection"):
        find_remote_studies(server.url.replace("http", "https"))
    assert proxy.lines == []
    assert not any("Proxy-Authorization" in headers for headers in server.seen)


def test_a_proxy_gets_tunnels_only(archive, proxy, monkeypatch, tmp_path):
    server = archive(lambda *_: (200, {}, uids("0020000D", ["1.2"])))
    monkeypatch.setattr(dicomweb, "_is_loopback", lambda host: False)
    with pytest.raises(InputError, match="the proxy"):
        find_remote_studies(f"{server.url.replace('http', 'https')}/studies?PatientID=1")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.delenv("HILUM_DICOMWEB_TOKEN")
    assert len(find_remote_studies(f"{server.url}/studies?PatientID=1")) == 1
    assert {tuple(line.split()[:2]) for line in proxy.lines} == {("CONNECT", f"127.0.0.1:{server.server_port}")}
    assert not any("Authorization" in headers for headers in (*proxy.seen, *server.seen))
