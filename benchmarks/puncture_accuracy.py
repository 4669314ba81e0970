"""The puncture bundle's figures beyond `hilum evaluate`: force fits, fusion, force patterns and needle tips.

Usage: puncture_accuracy.py [INSERTIONS [WEIGHTS]]
"""

import sys

import cv2
import numpy as np
import torch
from fusion_trials import score_fusion
from timing import DATA, print_table

from hilum.core.frame import Frame
from hilum.evaluators.detection import AveragePrecision, Instances
from hilum.formats.annotations.dataset import open_dataset, read_pictures
from hilum.formats.tables.force import read_force
from hilum.guidance.puncture.force_fit import fit_force
from hilum.guidance.puncture.needle import LeadingEnd
from hilum.inferers.boxes import BoxFinder
from hilum.synthetic.video.ultrasound import NeedleLook, paint_needles, random_needles
from hilum.transforms.datasets.puncture import simulate_chart
from hilum.workflows.bundle.recipe import load_recipe

SEED = 2027
"""Not one of those used while the rules and thresholds were being chosen."""


def real_curves() -> None:
    rows = []
    for name, columns in (("time_force.csv", "time:s,force:N"), ("depth_force.csv", "depth:m,force:N")):
        fit = fit_force(read_force(DATA / "force" / name, columns))
        main = fit.main_rupture
        place = f"{main.time_s:.2f} s" if fit.axis == "time_s" else f"{main.depth_mm:.1f} mm"
        rows.append((name, fit.r_squared, fit.rms_error_n, len(fit.ruptures), f"{place}, {main.drop_n:.2f} N"))
    print_table(["Real curve", "R²", "RMS error, N", "Ruptures", "Main rupture"], rows)


def force_patterns(finder: BoxFinder, charts: int = 200) -> None:
    rng = np.random.default_rng(SEED)
    precision = AveragePrecision({value: name for name, value in finder.labels.items()})
    for _ in range(charts):
        image, names, boxes = simulate_chart(rng)
        [(_, found)] = finder.model.stream([Frame.from_image(image)], then=finder.detections)
        labels = np.array([finder.labels[each.label] for each in found])
        places, scores = np.array([each.box for each in found]), np.array([each.score for each in found])
        truth = Instances(np.array([finder.labels[name] for name in names]), np.array(boxes))
        precision.add(truth, Instances(labels, places, scores))
    mean = precision.compute()
    rows = [(name, label.ap50, label.ap50_95) for name, label in mean.by_label.items()]
    print_table([f"{charts} simulated charts", "AP50", "AP50-95"], [*rows, ("mean", mean.map50, mean.map50_95)])


def tip_row(finder: BoxFinder, name: str, frames: list[Frame], ends: list[np.ndarray]) -> tuple:
    """`ends` are each frame's true tail and tip; the surest shaft is taken, in the direction of those ends."""
    errors = []
    for (frame, finds), (tail, tip) in zip(finder.in_frames(frames), ends, strict=True):
        seen = LeadingEnd().orient(finds.shafts[0], frame.shape, tip - tail) if finds.shafts else None
        if seen is not None:
            errors.append(np.linalg.norm(seen[1] - tip))
    spread = np.percentile(errors, [50, 90]).tolist() if errors else ["-", "-"]
    return name, f"{len(errors)} of {len(frames)}", *spread


def needle_tips(finder: BoxFinder) -> None:
    torch.manual_seed(SEED)
    stills = [next(read_pictures([frame])) for frame in open_dataset(DATA / "video/ultrasound").split("test")]
    frames, ends, cpu = [], [], torch.device("cpu")
    for still in stills * 3:
        tails, tips = random_needles(1, *still.shape, cpu)
        picture = torch.from_numpy(still.image).permute(2, 0, 1)[None] / 255
        painted = paint_needles(picture, tails, tips, NeedleLook.random(1, cpu))[0].permute(1, 2, 0)
        frames.append(Frame.from_image((255 * painted).byte().contiguous().numpy()))
        ends.append(torch.cat([tails, tips]).numpy())
    rows = [tip_row(finder, "painted into the test stills", frames, ends)]

    real = open_dataset(DATA / "video/needle", ["needle"])
    for video in sorted({frame.video for frame in real.split("all")}):
        labelled = [frame for frame in real.split("all") if frame.video == video and real.annotation(frame).mask.any()]
        frames = list(read_pictures(labelled))
        ends = [
            frame.area.to_picture(mask_ends(real.annotation(each).mask))
            for frame, each in zip(frames, labelled, strict=True)
        ]
        rows.append(tip_row(finder, f"real, {video}", frames, ends))
    false_tips = sum(bool(finds.shafts) for _, finds in finder.in_frames(stills))
    rows.append(("none: the test stills as they are", f"{false_tips} of {len(stills)}", "-", "-"))
    print_table(["Needle", "Frames with a tip", "Median error, px", "90th percentile, px"], rows)


def mask_ends(mask: np.ndarray) -> np.ndarray:
    """The ends of a needle's mask along its axis. In both real clips, the needle points to the left."""
    points = np.argwhere(mask)[:, ::-1] + 0.5
    axis, centre = cv2.fitLine(points.astype(np.float32), cv2.DIST_L2, 0, 0.01, 0.01).reshape(2, 2)
    along = (points - centre) @ (axis := axis * np.sign(axis[0]))
    return centre + np.outer([along.max(), along.min()], axis)


def main() -> None:
    insertions = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    options = {"dataset_dir": ".", "output_dir": ".", **({"weights": sys.argv[2]} if len(sys.argv) > 2 else {})}
    real_curves()
    if insertions:
        print_table([f"{insertions} simulated insertions", "Figure"], score_fusion(insertions, SEED).items())
    finder = load_recipe("puncture", "evaluate", options).build("finder")
    force_patterns(finder)
    needle_tips(finder)


if __name__ == "__main__":
    main()
