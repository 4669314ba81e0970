"""One insertion, fed picture by picture and sample by sample."""

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hilum.core.errors import UsageError
from hilum.core.frame import UNFAMILIAR, Detection, Frame, PictureArea
from hilum.core.puncture import NEEDLE, Advice, Pattern, Plan, PunctureState, Sight
from hilum.core.recall import Recall
from hilum.core.text import match_key
from hilum.guidance.force_chart import PATTERN_SUFFIX, WINDOW_S, ForceChart, is_pattern
from hilum.guidance.fusion import PunctureFusion
from hilum.guidance.puncture.needle import LeadingEnd
from hilum.inferers.boxes import BoxFinder, Finds
from hilum.inferers.scene_check import SceneCheck, SceneWatch
from hilum.workflows.bundle.recipe import load_recipe

_FROZEN_S = 0.2
_CHART_EVERY_S = 0.25
_CHART_STEP_S = 0.004
_PATTERN_CURRENT_S = 0.75
"""A pattern whose box ended longer ago than this says nothing of where the tip is now."""


class PunctureSession:
    """Call `add_force` for each sample and `add_image` for each picture, or `poll` when there is none.

    All three take times in seconds on one clock. Without a call to one of the last two, nothing notices that
    the sources have died: call `poll` from the robot's own cycle.

    Args:
        simulated_labels: Those that the weights have never seen in real data.
        pixel_aspect: Width over height of a source pixel; `mm_per_pixel` is its height.
        scene: Checks the pictures that `add_image` is given.
        recall: From the weights' card. A class without one is not validated.

    Attributes:
        patterns: Those on the force chart of the last few seconds.
    """

    def __init__(
        self,
        finder: BoxFinder,
        simulated_labels: Collection[str],
        plan: Plan | None = None,
        mm_per_pixel: float | None = None,
        pixel_aspect: float = 1.0,
        scene: SceneCheck | None = None,
        recall: Mapping[str, Recall] | None = None,
    ) -> None:
        if mm_per_pixel is not None and not (isinstance(mm_per_pixel, int | float) and 0.001 <= mm_per_pixel <= 5):
            raise UsageError(f"mm_per_pixel must be a number from 0.001 to 5, got {mm_per_pixel!r}")
        self.finder, self.simulated_labels, self.plan = finder, simulated_labels, plan
        if plan is not None:
            self._check_names(plan)
        scale = None if mm_per_pixel is None else (mm_per_pixel * pixel_aspect, mm_per_pixel)
        structures = (name for name, value in finder.labels.items() if value and not is_pattern(name))
        recall = {name: (recall or {}).get(name, Recall()) for name in structures if name.casefold() != NEEDLE}
        self.fusion = PunctureFusion(plan, scale, finder.least_score, recall)
        self.patterns: list[Pattern] = []
        self._leading_end, self._area = LeadingEnd(), PictureArea.whole((0, 0))
        self._curve: deque[tuple[float, float]] = deque(maxlen=round(WINDOW_S / _CHART_STEP_S))
        self._charted_s = self._moved_s = -math.inf
        self._last_picture = np.empty(0)
        self._watch, self._is_unfamiliar = None if scene is None else SceneWatch(scene), False

    def add_force(self, time_s: float, force_n: float, depth_mm: float = math.nan) -> None:
        self.fusion.add_force(time_s, force_n, depth_mm)
        if math.isfinite(force_n) and (not self._curve or time_s - self._curve[-1][0] >= _CHART_STEP_S):
            self._curve.append((time_s, force_n))

    def add_image(self, time_s: float, image: np.ndarray) -> PunctureState:
        """The state after a grey or RGB uint8 picture. The plan's path is in this picture's pixels."""
        rgb = np.dstack([image] * 3) if image.ndim == 2 else image.copy()  # A grabber may reuse its buffer.
        if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
            raise UsageError(f"a picture must be grey or RGB uint8, got {image.dtype} of shape {image.shape}")
        frames = [Frame.from_image(rgb, time_s=time_s)]
        [(frame, finds)] = self.finder.in_frames(self._watch.mark(frames, True) if self._watch else frames, live=True)
        return self.add_finds(frame, finds)

    def add_finds(self, frame: Frame, finds: Finds) -> PunctureState:
        """Like `add_image`, for a frame that has been through the detector."""
        if not np.array_equal(frame.image, self._last_picture):
            self._last_picture, self._moved_s = frame.image, frame.time_s
        # A frozen scanner goes on showing a needle that has since moved.
        is_frozen = frame.time_s - self._moved_s > _FROZEN_S
        self._is_unfamiliar = frame.unfamiliar
        return self._update(frame.time_s, None if is_frozen or frame.unfamiliar else self._sight(frame, finds))

    def poll(self, time_s: float) -> PunctureState:
        """The state without a new picture."""
        return self._update(time_s, None)

    def acknowledge(self) -> None:
        """See `PunctureFusion.acknowledge`."""
        self.fusion.acknowledge()

    def _update(self, time_s: float, sight: Sight | None) -> PunctureState:
        if self._curve and time_s - self._charted_s >= _CHART_EVERY_S and any(map(is_pattern, self.finder.labels)):
            self._charted_s, self.patterns = time_s, self._find_patterns(time_s)
        real = [each for each in self.patterns if not each.simulated and time_s - each.end_s < _PATTERN_CURRENT_S]
        state = self.fusion.update(time_s, sight, _tissue_of(real[0].label) if real else None)
        return _without_image(state) if self._is_unfamiliar else state

    def _find_patterns(self, time_s: float) -> list[Pattern]:
        ruptures = self.fusion.force.ruptures
        if not ruptures or time_s - ruptures[-1].time_s > WINDOW_S:  # Every pattern holds a rupture.
            return []
        times, forces = np.transpose(self._curve)
        chart = ForceChart.draw(times, forces, time_s)
        return [
            Pattern(
                label=found.label,
                score=found.score,
                start_s=chart.time_at(found.box[0]),
                end_s=chart.time_at(found.box[2]),
                simulated=found.label in self.simulated_labels,
            )
            for found in self.finder.in_chart(chart.image)
        ]

    def _sight(self, frame: Frame, finds: Finds) -> Sight:
        area = frame.area
        structures = [
            Detection(found.label, found.score, tuple(area.to_source(np.reshape(found.box, (2, 2))).ravel()))
            for found in finds.objects
            if found.label.casefold() != NEEDLE
        ]
        if area.box != self._area.box:
            self._leading_end, self._area = LeadingEnd(), area
        if (shaft := self._needle_among(finds.shafts, area)) is None:
            return Sight(structures)
        path = area.to_picture(self.plan.path) if self.plan and self.plan.path else None
        ends = self._leading_end.orient(shaft, frame.shape, None if path is None else path[-1] - path[0])
        if ends is None:
            return Sight(structures)
        tail, tip = map(tuple, area.to_source(ends).tolist())
        return Sight(structures, tip, tail)

    def _needle_among(self, shafts: Sequence[np.ndarray], area: PictureArea) -> np.ndarray | None:
        """Of several lines, advice may rest only on one that alone runs along the plan."""
        layers, scale = self.fusion.layers, self.fusion.scale
        if len(shafts) < 2 or layers is None or scale is None:
            return shafts[0] if shafts else None
        project, most_mm = layers.course.path.project, layers.plan.max_deviation_mm
        near = [ends for ends in shafts if all(project(end)[1] <= most_mm for end in area.to_source(ends) * scale)]
        return near[0] if len(near) == 1 else None

    def _check_names(self, plan: Plan) -> None:
        """A protected tissue that nothing can find would be silently unprotected."""
        real = [name for name in self.finder.labels if name not in self.simulated_labels]
        known = {*map(_tissue_of, real), *(layer.tissue for layer in plan.layers)} - {"background", NEEDLE}
        for name in (*plan.protected, plan.target):
            if name is not None and name not in known:
                choices = ", ".join(sorted(known))
                raise UsageError(
                    f"the plan names {name!r}, which is neither found by the weights nor a layer: {choices}"
                )


def _without_image(state: PunctureState) -> PunctureState:
    """Force may still stop the needle, but not advance it: the plan's structures are not being watched for."""
    if state.advice is Advice.CONTINUE:
        state = replace(state, advice=Advice.STOP, reason=UNFAMILIAR)
    return replace(state, image="unfamiliar")


def _tissue_of(label: str) -> str:
    return match_key(label).removesuffix(PATTERN_SUFFIX)


def open_session(
    plan_file: str | Path | None = None, mm_per_pixel: float | None = None, **config: Any
) -> PunctureSession:
    """A session with the shipped bundle. Any other key of its inference.json, such as `weights`, can be set."""
    options = {"dataset_dir": ".", "output_dir": ".", "plan_file": plan_file, "mm_per_pixel": mm_per_pixel, **config}
    return load_recipe("puncture_detection", "inference", options).build("puncture_task").session()
