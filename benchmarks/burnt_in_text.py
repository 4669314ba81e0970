"""How much burnt-in text is hidden, and how much else: `python benchmarks/burnt_in_text.py DATA/video`.

Paints one made-up line on real frames, anywhere, in a random font, size and colour, and saves them as JPEG.
The frames are those of the test splits, and two sets that have none.
"""

import sys
import time
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hilum.formats.annotations.dataset import open_dataset
from hilum.formats.video.burnt_in import TextFinder, find_text

FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral")
LINES = ("DOE, JANE", "Wolfgang Meyer", "ID 48151623", "1950-01-02", "LI WEI", "Papadopoulos, Georgia  MRN 7741")
COLOURS = [(255, 255, 255)] * 4 + [(0, 0, 0)] * 2 + [(255, 255, 0), (0, 255, 0), (0, 255, 255), (200, 200, 200)]
LEAST_CONTRAST = 45
FRAMES_PER_SET, FRAMES_PER_CLIP = 40, 9


def lettering(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, tuple[int, int, int]]:
    """The opacity of a line that fits the picture and can be read on it, and its colour."""
    height, width = image.shape[:2]
    while True:
        size, colour = int(np.exp(rng.uniform(np.log(11), np.log(height / 10)))), COLOURS[rng.integers(len(COLOURS))]
        font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/{rng.choice(FONTS)}.ttf", size)
        ink = Image.new("L", (width, height))
        ImageDraw.Draw(ink).text(
            tuple(rng.uniform(2, (0.6 * width, height - 1.4 * size))), rng.choice(LINES), 255, font
        )
        opacity = np.asarray(ink) / 255
        contrast = np.median(np.abs(image[opacity > 0.4].astype(int) - colour) @ (0.3, 0.59, 0.11))
        if contrast > LEAST_CONTRAST and not opacity[:, -1].any():
            return opacity, colour


def painted(image: np.ndarray, opacity: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
    blend = (image + opacity[..., None] * np.subtract(colour, image)).astype(np.uint8)
    return cv2.imdecode(cv2.imencode(".jpg", blend[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1], cv2.IMREAD_COLOR)[
        ..., ::-1
    ].copy()


def covered(image: np.ndarray, boxes: list[tuple[int, int, int, int]]) -> np.ndarray:
    inside = np.zeros(image.shape[:2], bool)
    for x0, y0, x1, y1 in boxes:
        inside[y0:y1, x0:x1] = True
    return inside


def main(folder: Path) -> None:
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    print("| Frames | Hidden, frame alone | Hidden, in a video | Unpainted frames with a blur | Mean area blurred |")
    for name in ("larynx", "polyps", "cholecystectomy", "ultrasound", "instruments", "needle"):
        files = sorted((folder / name / "images").rglob("*.jpg"))
        if name not in ("instruments", "needle"):
            files = [frame.image_path for frame in open_dataset(folder / name).split("test")]
        places = np.linspace(0, len(files) - 1, FRAMES_PER_SET).astype(int)
        images = [np.array(Image.open(files[place]).convert("RGB")) for place in places]
        alone, in_video = [], []
        for image in images:
            opacity, colour = lettering(image, rng)
            frame, alike = painted(image, opacity, colour), [other for other in images if other.shape == image.shape]
            alone.append(covered(frame, find_text(frame))[opacity > 0.4].mean() > 0.9)
            samples = (painted(alike[n], opacity, colour) for n in rng.choice(len(alike), FRAMES_PER_CLIP - 1))
            in_video.append(alone[-1] or covered(frame, TextFinder(samples).follow(frame))[opacity > 0.4].mean() > 0.9)
        blurred = [covered(image, find_text(image)).mean() for image in images]
        print(f"| {name} | {sum(alone)} | {sum(in_video)} | {np.count_nonzero(blurred)} | {np.mean(blurred):.1%} |")
        frames = [cv2.resize(image, (1280, 720)) for image in images]
        started = time.process_time()
        for frame in frames:
            find_text(frame)
        print(f"{1000 * (time.process_time() - started) / len(frames):.1f} ms of CPU time a frame at 1280 x 720")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
