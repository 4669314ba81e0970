"""A real Orthanc, and small studies to send. Every connection stays on this machine's loopback."""

import json
import socket
import subprocess
import time
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import pytest
import requests

from hilum.core.volume import Geometry, Volume
from hilum.formats.dicom.ct_series import write_ct_series
from hilum.synthetic.ct.phantom import make_phantom

USER, PASSWORD = "reader", "s3cret-päss"
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


class Orthanc:
    """Its REST interface, to put studies in and to see what it holds."""

    def __init__(self):
        self.http_port, self.dicom_port = _free_port(), _free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.peer = f"ORTHANC@127.0.0.1:{self.dicom_port}"
        self.session = requests.Session()
        self.session.auth, self.session.trust_env = (USER.encode(), PASSWORD.encode()), False

    def call(self, method, path, **options):
        response = self.session.request(method, self.url + path, timeout=60, **options)
        response.raise_for_status()
        return response

    def is_up(self):
        try:
            return self.call("GET", "/system").ok
        except requests.ConnectionError:
            return False

    def upload(self, paths):
        """Returns Orthanc's ID of the study."""
        replies = [self.call("POST", "/instances", data=path.read_bytes()) for path in paths]
        return replies[0].json()["ParentStudy"]

    def send(self, resource, port):
        self.call("PUT", "/modalities/hilum", json={"AET": "HILUM", "Host": "127.0.0.1", "Port": port})
        self.call("POST", "/modalities/hilum/store", data=resource)

    def held(self, modality):
        """Each instance of a modality, with Orthanc's ID of its study."""
        found = self.call(
            "POST", "/tools/find", json={"Level": "Series", "Query": {"Modality": modality}, "Expand": True}
        )
        return [
            (series["ParentStudy"], pydicom.dcmread(BytesIO(self.call("GET", f"/instances/{one}/file").content)))
            for series in found.json()
            for one in series["Instances"]
        ]


@pytest.fixture(scope="session")
def _orthanc(program, tmp_path_factory):
    folder, server = tmp_path_factory.mktemp("orthanc"), Orthanc()
    settings = {
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "HttpPort": server.http_port,
        "DicomPort": server.dicom_port,
        "RemoteAccessAllowed": False,
        "AuthenticationEnabled": True,
        "RegisteredUsers": {USER: PASSWORD},
        "SyncStorageArea": False,
        "Plugins": [str(PLUGIN)],
        "DicomWeb": {"Enable": True},
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with (folder / "log").open("w") as log:
        command = [program("Orthanc"), folder / "orthanc.json"]
        process = subprocess.Popen(command, stdout=log, stderr=log, env={"TCP_NODELAY": "1"})
    try:
        _wait_until(lambda: process.poll() is not None or server.is_up())
        assert process.poll() is None, (folder / "log").read_text()
        yield server
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def orthanc(_orthanc, monkeypatch):
    """Empty, and with its credentials in the environment."""
    for patient in _orthanc.call("GET", "/patients").json():
        _orthanc.call("DELETE", f"/patients/{patient}")
    monkeypatch.setenv("HILUM_DICOMWEB_USER", USER)
    monkeypatch.setenv("HILUM_DICOMWEB_PASSWORD", PASSWORD)
    return _orthanc


@pytest.fixture(scope="session")
def storescu(program):
    """Sends files with dcmtk, and returns its exit status."""

    dcmtk = Path(program("dcmdump")).with_name("storescu")  # pynetdicom installs a program of the same name

    def send(port, paths, *options, calling="SCANNER"):
        command = [dcmtk, "-aet", calling, "-aec", "HILUM", *options, "127.0.0.1", str(port), *paths]
        return subprocess.run(command, capture_output=True, timeout=120, env={"TCP_NODELAY": "1"}).returncode

    return send


@pytest.fixture(scope="session")
def chest():
    return make_phantom((8.0, 3.0, 3.0))


@pytest.fixture
def tiny_study(tmp_path):
    """Writes ten slices of 8 x 8 into a new folder, and returns the files."""
    geometry = Geometry.axial((10, 8, 8), (2, 1, 1))
    volume = Volume(np.random.default_rng(0).integers(-1000, 0, geometry.shape), geometry)
    folders = (tmp_path / f"study{number}" for number in range(1000))
    return lambda **tags: write_ct_series(volume, next(folders), **tags)


@pytest.fixture(scope="session")
def free_port():
    return _free_port


@pytest.fixture(scope="session")
def wait_until():
    return _wait_until
