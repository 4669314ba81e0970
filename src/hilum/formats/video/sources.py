"""Finding the videos in what a user names, and giving each a name of its own."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import Enum, auto
from pathlib import Path
from urllib.parse import urlsplit

from hilum.core.errors import InputError, UsageError
from hilum.formats.folders import walk
from hilum.formats.pictures import PICTURE_SUFFIXES
from hilum.formats.video.camera import CameraFootage
from hilum.formats.video.container import ContainerFootage
from hilum.formats.video.footage import Footage
from hilum.formats.video.stills import STACK_SUFFIXES, StackFootage, StillsFootage, is_stack

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".mxf")
}
STREAM_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp", "http", "https")
LONGEST_NAME = 50
_RESULT_FILES = ("report.json", "frames.jsonl")


class Kind(Enum):
    FILE = auto()
    FRAMES = auto()
    STACK = auto()
    DICOM = auto()
    STREAM = auto()
    CAMERA = auto()


@dataclass(frozen=True, repr=False)
class VideoSource:
    """One video, not yet opened.

    Attributes:
        location: Its absolute path, its URL with any credentials, or its camera number.
        name: For its output folder.
        shown: How messages and summary.csv refer to it; holds no credentials, nor a DICOM file's patient.
    """

    kind: Kind
    location: str
    name: str
    shown: str

    def __repr__(self) -> str:
        return f"VideoSource({self.shown!r})"

    @property
    def fingerprint(self) -> str:
        """Tells this video from others of the same name. Every recording from a stream or camera is a new video."""
        recording = self.kind in (Kind.STREAM, Kind.CAMERA)
        return hashlib.sha256(os.fsencode(self.name if recording else self.location)).hexdigest()[:12]

    def files(self) -> list[Path]:
        """Those that hold it; none for a stream or a camera."""
        if self.kind in (Kind.STREAM, Kind.CAMERA):
            return []
        return _pictures(*next(walk(path))) if (path := Path(self.location)).is_dir() else [path]

    def open(self, fps: float, threads: int = 1) -> Footage:
        """Opens the video. `fps` serves where it states no timing; `threads` may decode it."""
        path = Path(self.location)
        match self.kind:
            case Kind.FILE | Kind.STREAM:
                return ContainerFootage(path if self.kind is Kind.FILE else self.location, self.shown, fps, threads)
            case Kind.FRAMES:
                return StillsFootage(self.files(), self.shown, fps)
            case Kind.STACK:
                return StackFootage(path, self.shown, fps)
            case Kind.CAMERA:
                return CameraFootage(int(self.location) if self.location.isdigit() else self.location, self.shown, fps)
            case Kind.DICOM:
                from hilum.formats.video.dicom import open_dicom  # Only DICOM input should wait for pydicom.

                return open_dicom(path, self.shown, fps, threads)


def find_videos(location: str | Path | None) -> list[VideoSource]:
    """The videos at `location`: a file, a folder of frames, a folder of those, a stream's URL, or `camera:N`."""
    if location is None:  # A host that only looks at a bundle.
        return []
    text = str(location)
    if camera := re.fullmatch(r"camera:(\d+)|/dev/video(\d+)", text):
        return [VideoSource(Kind.CAMERA, camera[1] or text, f"camera-{camera[1] or camera[2]}-{_now()}", text)]
    if re.match(r"[A-Za-z][\w+.-]+://", text):
        return [_stream(text)]
    root = Path(location)
    if root.is_file():
        if root.suffix.lower() in (*PICTURE_SUFFIXES, *STACK_SUFFIXES):
            return [_on_disk(Kind.STACK if is_stack(root) else Kind.FRAMES, root, root)]
        return [_on_disk(Kind.DICOM if _is_dicom(root) else Kind.FILE, root, root)]
    if not root.is_dir():
        raise InputError(root, "no such file or folder")
    found = [_on_disk(kind, root, path) for kind, path in _videos_under(root)]
    if not found:
        raise InputError(root, "holds no video, multi-frame DICOM or frames")
    uses = Counter(video.name.casefold() for video in found)
    return [video if uses[video.name.casefold()] == 1 else _with_fingerprint(video) for video in found]


def _on_disk(kind: Kind, root: Path, path: Path) -> VideoSource:
    name = root.stem if root.is_file() else _name_within(root, path)
    video = VideoSource(kind, str(path.resolve()), _folder_name(name), str(path))
    if kind is not Kind.DICOM:
        return video
    from hilum.formats.video.dicom import without_patient

    shown = without_patient(root, inside := path.relative_to(root))
    is_plain = os.sep + str(Path(*inside.parts or [root.name])) in os.sep + shown
    return replace(video, name=video.name if is_plain else f"dicom-{video.fingerprint}", shown=shown)


def _stream(url: str) -> VideoSource:
    # A path or query can hold a password or stream key as well, so only the host and port are ever shown.
    try:
        parts = urlsplit(url)
        host = ":".join(str(part) for part in (parts.hostname, parts.port) if part)
    except ValueError:
        raise UsageError("the stream's address is not a URL; percent-encode any / ? # or [ in its password") from None
    if parts.scheme not in STREAM_SCHEMES:
        raise UsageError(f"cannot read {parts.scheme}:// streams; expected one of {', '.join(STREAM_SCHEMES)}")
    if "@" in parts.path + parts.query + parts.fragment:  # What looks like the host may be half of a password.
        host = "host"
    return VideoSource(Kind.STREAM, url, _folder_name(f"stream-{host}") + f"-{_now()}", f"{parts.scheme}://{host}")


def _videos_under(root: Path) -> Iterator[tuple[Kind, Path]]:
    for folder, names in walk(root, marks_of_results=_RESULT_FILES):
        videos = [(kind, path) for name in names if (path := folder / name).is_file() and (kind := _video_kind(path))]
        stacks = {path.name for kind, path in videos if kind is Kind.STACK}
        stills = [name for name in names if name.lower().endswith(PICTURE_SUFFIXES) and name not in stacks]
        if len(stills) > len(videos) - len(stacks):  # Fewer would be the videos' thumbnails.
            yield Kind.FRAMES, folder
        yield from videos


def _pictures(folder: Path, names: list[str]) -> list[Path]:
    return [folder / name for name in names if name.lower().endswith(PICTURE_SUFFIXES) and not is_stack(folder / name)]


def _video_kind(path: Path) -> Kind | None:
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return Kind.FILE
    if is_stack(path):
        return Kind.STACK
    if path.suffix.lower() not in PICTURE_SUFFIXES and _is_dicom(path):
        from hilum.formats.video.dicom import is_dicom_video

        return Kind.DICOM if is_dicom_video(path) else None
    return None


def _is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return path.suffix.lower() == ".dcm"


def _name_within(root: Path, path: Path) -> str:
    inside = path.relative_to(root)
    parts = inside.parts if path.is_dir() else inside.with_suffix("").parts
    return "-".join(parts) or root.resolve().name


def _folder_name(text: str) -> str:
    """Text as a folder name that every file system takes. A long one keeps its end, where names differ."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "-", text)[-LONGEST_NAME:].strip(". ")
    return "video" if name.casefold() in ("", "summary.csv", "cohort.html") else name


def _with_fingerprint(video: VideoSource) -> VideoSource:
    """By the path as listed, since two links may lead to one file."""
    return replace(video, name=f"{video.name}-{hashlib.sha256(os.fsencode(video.shown)).hexdigest()[:6]}")


def _now() -> str:
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3] + "Z"
