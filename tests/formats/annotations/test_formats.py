import base64
import io
import re

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO

from hilum.core.errors import InputError
from hilum.core.frame import IGNORE
from hilum.formats.annotations.dataset import open_dataset
from hilum.formats.annotations.records import LabelledFrame
from hilum.formats.video.stills import StillsFootage

BOX = [8, 12, 40, 36]
VOC = """<annotation><filename>old.jpg</filename><size><width>64</width><height>48</height></size>
<object><name>Tool</name><bndbox><xmin>9</xmin><ymin>13</ymin><xmax>40</xmax><ymax>36</ymax></bndbox></object>
<object><name>tool</name><difficult>1</difficult>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></object></annotation>"""


def first(folder, *arguments, **options):
    data = open_dataset(folder, *arguments, **options)
    return data.annotation(data.split("all")[0])


def box_mask(value=1):
    mask = np.zeros((48, 64), np.uint8)
    mask[12:36, 8:40] = value
    return mask


def coco_document(*annotations):
    entries = [{"id": n, "image_id": 7, "category_id": 90, "iscrowd": 0} | a for n, a in enumerate(annotations, 1)]
    images = [{"id": 7, "file_name": "a.png", "width": 64, "height": 48}]
    return {"images": images, "annotations": entries, "categories": [{"id": 90, "name": "tool"}]}


@pytest.mark.parametrize("corners", [[[8, 12], [40, 36]], [[40, 36], [8, 12]], [[40, 12], [8, 36]]])
def test_rectangle_corners_come_in_any_order(tmp_path, put_labelme, corners):
    put_labelme("a", ("tool", "rectangle", corners))
    truth = first(tmp_path)
    assert truth.boxes.tolist() == [BOX]
    assert np.array_equal(truth.mask, box_mask())


def test_every_labelme_shape(tmp_path, put_labelme):
    stamp = io.BytesIO()
    Image.fromarray(np.full((4, 6), 255, np.uint8)).save(stamp, "png")
    put_labelme(
        "a",
        ("a", "polygon", [[0, 0], [9, 0], [9, 9], [0, 9]]),
        ("b", "circle", [[30, 10], [30, 18]]),
        ("c", "point", [[55, 10]]),
        ("d", "mask", [[2, 30], [7, 33]], {"mask": base64.b64encode(stamp.getvalue()).decode()}),
        ("e", "line", [[20, 30], [40, 30]]),
        ("curve", "linestrip", [[1, 45], [30, 40], [60, 45]]),
        ("__ignore__", "rectangle", [[60, 40], [64, 48]]),
        flags={"occluded": True, "smoke": False},
    )
    truth = first(tmp_path, list("abcde"))
    areas = np.bincount(truth.mask.ravel())
    assert areas[1:6] == pytest.approx([100, np.pi * 8.5**2, np.pi * 5.5**2, 24, 210], rel=0.06)
    assert areas[IGNORE] == 32
    assert truth.boxes[3].tolist() == [2, 30, 8, 34]
    assert truth.lines[0].tolist() == [[1, 45], [30, 40], [60, 45]]
    assert truth.flags == {"occluded"}


def test_a_group_is_one_object(tmp_path, put_labelme):
    parts = [[[0, 0], [8, 8]], [[20, 20], [30, 30]], [[40, 0], [50, 8]]]
    put_labelme(
        "a", *(("tool", "rectangle", part, {"group_id": g}) for part, g in zip(parts, [0, 0, None], strict=True))
    )
    truth = first(tmp_path)
    assert truth.boxes.tolist() == [[0, 0, 30, 30], [40, 0, 50, 8]]
    assert truth.instances[[4, 25, 4], [4, 25, 45]].tolist() == [1, 1, 2]


def test_labelme_picture_is_found_after_a_move_or_inside_the_file(tmp_path, put_labelme):
    shape = ("tool", "rectangle", [[8, 12], [40, 36]])
    put_labelme("a", shape, imagePath="C:\\Users\\x\\frames\\a.png")
    data = open_dataset(tmp_path)
    picture = data.split("all")[0].read_image()
    put_labelme("a", shape, imageData=base64.b64encode((tmp_path / "a.png").read_bytes()).decode())
    (tmp_path / "a.png").unlink()
    assert np.array_equal(open_dataset(tmp_path).split("all")[0].read_image(), picture)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_coco_masks_agree_with_pycocotools(tmp_path, put):
    packed = run_lengths.encode(np.asfortranarray(box_mask()))
    put("images/a.png")
    path = put(
        "annotations/instances.json",
        coco_document(
            {"segmentation": [[45, 2, 60.5, 4, 50, 20], [45, 30, 60, 30, 60, 40]]},
            {"segmentation": {"size": [48, 64], "counts": packed["counts"].decode()}},
            {"segmentation": {"size": [48, 64], "counts": [0, 96, 48 * 62]}, "iscrowd": 1},
        ),
    )
    truth, reference = first(tmp_path), COCO(path)
    expected = [reference.annToMask(entry) > 0 for entry in reference.anns.values()]
    assert np.array_equal(truth.instances == 1, expected[0])
    assert np.array_equal(truth.instances == 2, expected[1])
    assert np.array_equal(truth.mask == 1, np.any(expected, axis=0))
    assert (len(truth.boxes), truth.crowd_boxes.tolist()) == (2, [[0, 0, 2, 48]])


@pytest.mark.parametrize(
    "files",
    [
        {"a.png": None, "coco.json": coco_document({"bbox": [8, 12, 32, 24], "segmentation": []})},
        {"images/a.png": None, "labels/a.txt": "1 0.375 0.5 0.5 0.5\r\n\r\n", "data.yaml": "names: [clip, tool]"},
        {"a.png": None, "a.txt": "0 0.375 0.5 0.5 0.5 0.93", "classes.txt": "\ufefftool\n"},
        {"JPEGImages/a.jpg": None, "Annotations/a.xml": VOC},
    ],
)
def test_a_box_reads_alike_in_every_format_and_is_no_outline(tmp_path, put, files):
    for name, content in files.items():
        put(name, content)
    truth = first(tmp_path, ["tool"])
    assert (truth.boxes.tolist(), truth.labels.tolist()) == ([BOX], [1])
    assert truth.mask[20, 20] == IGNORE
    with pytest.raises(InputError, match="only boxes"):
        open_dataset(tmp_path, ["tool"]).require_outlines()


def test_yolo_polygons_and_empty_frames(tmp_path, put):
    put("images/a.png"), put("images/b.png"), put("data.yaml", "names:\n  0: tool")
    put("labels/a.txt", "0 0.125 0.25 0.625 0.25 0.625 0.75 0.125 0.75")
    data = open_dataset(tmp_path)
    drawn, empty = (data.annotation(frame).mask for frame in data.split("all"))
    assert (drawn != box_mask()).mean() < 0.02
    assert not empty.any()
    assert data.notes == ["No label file, which in YOLO means no object: 1 picture."]  # Pages show it: no file name.


@pytest.mark.parametrize(
    ("kind", "names_file", "names"),
    [
        ("grey", "labels.json", {"tool": 3, "fat": 1}),
        ("grey", "labels.json", {"3": "tool"}),
        ("palette", "class_names.txt", "_background_\nfat\nclip\ntool\n"),
        ("palette", "classes.txt", "fat\nclip\nTOOL"),
        ("colour", "labels.json", {"tool": "#ff0080"}),
        ("colour", "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ntool:255,0,128::"),
    ],
)
def test_mask_pictures_are_matched_by_name(tmp_path, put, kind, names_file, names):
    put("images/v/a.jpg"), put(names_file, names)
    path = put("masks/v/a_mask.png", box_mask(3))
    if kind != "grey":
        picture = Image.fromarray(box_mask(3))
        picture.putpalette([0, 0, 0] * 3 + [255, 0, 128])
        picture.convert("RGB" if kind == "colour" else "P").save(path)
    truth = first(tmp_path, ["catheter", "tool"])
    assert np.array_equal(truth.mask, box_mask(2))
    assert truth.boxes.tolist() == [BOX]


def test_a_12_bit_picture_is_learnt_as_inference_will_see_it(tmp_path):
    Image.fromarray(np.linspace(0, 4095, 32 * 32).reshape(32, 32).astype(np.uint16)).save(tmp_path / "deep.png")
    learnt = LabelledFrame(tmp_path / "deep.png", tmp_path).read_image()
    (seen,) = StillsFootage([tmp_path / "deep.png"], "deep", 25).shots()
    assert learnt.max() == 255
    np.testing.assert_array_equal(learnt, seen.image)


def test_a_painted_curve_becomes_a_line(tmp_path, put):
    mask = box_mask()
    mask[40:43, 4:60] = 2
    put("images/a.png"), put("masks/a.png", mask), put("labels.json", ["tool", "cut"])
    truth = first(tmp_path, lines=["cut"])
    assert truth.mask.max() == 1
    assert truth.lines[0][:, 1] == pytest.approx(41.5)


def test_files_from_real_tools(data_dir):
    drawn, boxed = open_dataset(data_dir / "video/labelme"), open_dataset(data_dir / "video/voc")
    assert drawn.classes == ["grasper", "hook"]
    assert all(drawn.annotation(frame).mask.any() for frame in drawn.split("all"))
    frame = next(frame for frame in boxed.split("all") if frame.name == "v06_074900")
    assert (frame.video, boxed.annotation(frame).boxes[0].tolist()) == ("v06", [283, 81, 374, 173])


def test_a_class_of_nothing_but_crowds_has_objects(tmp_path, put):
    put("a.png")
    crowd = {"segmentation": [[8, 12, 40, 12, 40, 36, 8, 36]], "iscrowd": 1}
    document = coco_document(crowd, crowd | {"category_id": 2}, {"bbox": [1, 1, 4, 4], "category_id": 2})
    document["categories"] += [{"id": 2, "name": "clip"}, {"id": 3, "name": "gauze"}]
    put("coco.json", document)
    truth, notes = first(tmp_path), " ".join(open_dataset(tmp_path).notes)
    assert (truth.labels.tolist(), truth.crowd_labels.tolist()) == ([1, 2], [2])
    assert re.search(r"1 region of tool .* objects. 1 region of clip .* set aside.* no class: gauze", notes)


def test_a_class_of_nothing_but_boxes_cannot_teach_outlines(tmp_path, put):
    put("a.png")
    document = coco_document({"segmentation": [[8, 12, 40, 12, 40, 36]]}, {"bbox": [1, 1, 4, 4], "category_id": 2})
    document["categories"].append({"id": 2, "name": "clip"})
    put("coco.json", document)
    with pytest.raises(InputError, match="holds only boxes of clip"):
        open_dataset(tmp_path).require_outlines()


@pytest.mark.parametrize("stack", ["images/a.tif", "masks/a.tif"])
def test_a_labelled_stack_is_refused(tmp_path, put, stack):
    put("images/a.tif")
    put("masks/a.tif", box_mask())
    page = Image.fromarray(box_mask())
    page.save(tmp_path / stack, save_all=True, append_images=[page] * 2)
    with pytest.raises(InputError, match=f"{stack}: holds 3 frames"):
        open_dataset(tmp_path, ["tool"])
