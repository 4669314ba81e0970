"""A frame's reference and prediction side by side."""

from collections.abc import Mapping

import cv2
import numpy as np

from hilum.core.frame import Detection, Frame
from hilum.evaluators.frame_metrics import Prediction
from hilum.formats.annotations.records import Annotation
from hilum.guidance.canvas import GREEN, Canvas
from hilum.guidance.colours import label_colours
from hilum.workflows.video_stills import hide_burnt_in_text

_PANEL_WIDTH = 420
_LEAST_SCORE_DRAWN = 0.25  # detectors are scored on far weaker boxes, which would bury the picture


def draw_comparison(prediction: Prediction, truth: Annotation, labels: Mapping[str, int]) -> np.ndarray:
    """RGB, with the frame's edges, where names are burnt in, cut off or blurred."""
    frame: Frame = prediction.extra["result"].frame
    scale = _PANEL_WIDTH / frame.shape[1]
    picture = cv2.resize(hide_burnt_in_text(frame), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    names = {value: name for name, value in labels.items()}
    panels = []
    for caption, shown, scores in (("reference", truth, None), ("prediction", prediction, prediction.scores)):
        canvas = Canvas(picture, labels, label_colours(labels))
        if prediction.mask is not None and shown.mask is not None:
            canvas.mask(shown.mask[frame.area.window])
        else:
            for place, (box, value) in enumerate(zip(shown.boxes, shown.labels, strict=True)):
                score = 1.0 if scores is None else float(scores[place])
                x0, y0, x1, y1 = scale * frame.area.to_picture(box.reshape(2, 2)).ravel()
                if score >= _LEAST_SCORE_DRAWN:
                    canvas.box(
                        Detection(names[value], score, (x0, y0, x1, y1)), names[value] if scores is None else None
                    )
        for line in shown.lines:
            canvas.line(scale * frame.area.to_picture(line), GREEN, 2)
        canvas.caption(caption)
        panels.append(canvas.image)
    return np.hstack(panels)
