import json

import numpy as np
import pytest

from hilum.chest import AirwayStage, ChestAnalysis, LobeStage, NoduleStage, PlanStage, SegmentStage, VesselStage
from hilum.chest.anatomy import STAGES
from hilum.core.errors import UsageError
from hilum.core.specs import ct_structures, load_labels, load_spec, validate
from hilum.synthetic.ct.phantom import NODULE_CENTRE, make_phantom
from hilum.workflows.ct.writers import WRITERS


@pytest.fixture(scope="module")
def coarse():
    return make_phantom((5.0, 2.5, 2.5))


@pytest.fixture(scope="module")
def scrap(coarse):
    """A little of one lung, for stages that look at no voxel."""
    box = (slice(20, 24), slice(40, 56), slice(30, 46))
    return coarse.ct.crop(box), coarse.lungs.crop(box)


def test_the_config_lists_what_python_has_by_default(bundles_dir):
    config = json.loads((bundles_dir / "lung_ct_segmentation/configs/inference.json").read_text())
    names = [one["_target_"].rpartition(".")[2] for one in (*config["analysis"]["stages"], *config["writers"])]
    assert names == [*(type(stage).__name__ for stage in STAGES), *(writer.__name__ for writer in WRITERS)]
    for spec in ct_structures():
        validate(load_spec(f"labels/{spec.name}"), "labels")


def test_own_airways_as_a_bare_map_lead_to_lobes_and_segments(phantom):
    values = np.array([0, *(load_labels("airways")[name].value for name in phantom.airway_names)])

    def true_airways(survey):
        survey.add("airways", phantom.airways.with_array(values[phantom.airways.array]))

    stages = true_airways, LobeStage(), VesselStage(), SegmentStage()
    anatomy = ChestAnalysis(stages=stages)(phantom.ct, phantom.lungs)
    np.testing.assert_array_equal(anatomy.airways.source.array, values[phantom.airways.array])
    assert (anatomy.lobes.source.array == phantom.lobes.array)[phantom.lungs.array > 0].mean() > 0.97
    assert len(anatomy.findings.segments) == 18


def test_the_plan_takes_the_smallest_parts_that_the_stages_give(coarse):
    stages = NoduleStage(), lambda survey: survey.add("lobes", coarse.lobes), PlanStage()
    anatomy = ChestAnalysis(margin_mm=5, stages=stages)(coarse.ct, coarse.lungs, nodule_points=[NODULE_CENTRE])
    (nodule,) = anatomy.findings.nodules
    assert (nodule.resection.lobes, nodule.segment, nodule.margin_mm) == (("right upper lobe",), None, 5)
    assert "no stage" in anatomy.segments.reason


def adding(structure, value=1):
    return lambda survey: survey.add(structure, np.full(survey.ct.array.shape, value))


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([LobeStage(), AirwayStage()], "the stage LobeStage needs airways, which no stage before it gives"),
        ([PlanStage()], "PlanStage needs nodules"),
        ([lambda survey: survey.lungs], "would be lost"),
        ([adding("lobes", 6)], "does not declare"),
        ([adding("lobes", 257)], "does not declare"),
        ([adding("lobes", 0.7)], "does not declare"),
        ([adding("lungs")], "cannot give the lungs"),
        ([lambda survey: survey.add("lobes", np.ones((2, 2, 2)))], "working grid"),
        (["airways"], "list of callables"),
    ],
)
def test_a_wrong_list_of_stages_is_one_line(scrap, stages, message):
    with pytest.raises(UsageError, match=message):
        ChestAnalysis(stages=stages)(*scrap)


def test_what_the_user_gave_is_never_dropped_with_its_stage(scrap):
    with pytest.raises(UsageError, match="nodules were given, but no stage takes them"):
        ChestAnalysis(stages=[])(*scrap, nodule_points=[NODULE_CENTRE])


def test_a_label_cannot_take_the_name_and_so_the_mesh_of_another(scrap, tmp_path):
    (tmp_path / "own.json").write_text('{"labels": [{"value": 1, "name": "trachea", "colour": "#ffffff"}]}')
    with pytest.raises(UsageError, match="'trachea'"):
        ChestAnalysis(stages=[adding(tmp_path / "own.json")])(*scrap)


def test_work_begun_ahead_is_done_again_if_its_input_changed(scrap):
    seen = []

    class Reader:
        def look_ahead(self, survey):
            survey.start(np.max, survey.need("lobes").working.array)

        def __call__(self, survey):
            seen.append(survey.shared(np.max, survey.need("lobes").working.array))

    ChestAnalysis(stages=[adding("lobes", 1), adding("lobes", 2), Reader()])(*scrap)
    assert seen == [2]
