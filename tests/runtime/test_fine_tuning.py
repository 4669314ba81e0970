import pytest
import torch

from hilum.core.errors import UsageError
from hilum.runtime.fine_tuning import load_for_fine_tuning, match_classes
from hilum.workflows.bundle.recipe import literal, load_recipe


def numbered(*names):
    return {name: value for value, name in enumerate(["background", *names])}


@pytest.mark.parametrize(
    ("new", "start_from", "origins"),
    [
        (("Foley catheter", "Forceps"), {}, ["tube", "tool"]),
        (("grasper", "hook", "gauze", "needle"), {}, ["tool", "tool", None, None]),
        (("Sonde", "Tool"), {}, ["tube", "tool"]),
        (("Sonde", "Zange"), {}, [None, None]),
        (("Sonde", "Zange"), {"zange": "TOOL"}, ["tube", "tool"]),
    ],
)
def test_classes_start_from_their_namesakes_and_never_from_their_place(new, start_from, origins):
    assert [*match_classes(numbered(*new), numbered("tool", "tube"), start_from).values()] == ["background", *origins]


def test_a_misspelt_pair_is_refused():
    with pytest.raises(UsageError, match="'toll', which is not one of"):
        match_classes(numbered("Zange"), numbered("tool"), {"Zange": "toll"})


@pytest.mark.parametrize(
    ("bundle", "shape", "first_channel"),
    [
        ("overlay", (1, 3, 64, 64), 0),
        ("track", (1, 3, 1, 64, 64), 0),
        ("guide", (1, 3, 64, 64), 0),
        ("puncture", (1, 3, 64, 64), 3),
    ],
)
def test_a_network_with_its_classes_reversed_and_one_more_gives_what_it_gave(bundle, shape, first_channel):
    recipe = load_recipe(bundle, overrides={"dataset_dir": ".", "output_dir": ".", "device": "cpu"})
    old = recipe.build("labels")
    new = numbered("a", "b", *reversed([*old][1:]))
    network = recipe.replacing(labels=literal(new)).build("network_def")
    load_for_fine_tuning(network, recipe.build("weights"), new, {})
    assert network.class_axes.keys() <= network.state_dict().keys()
    picture = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        before, after = recipe.build("network")(picture), network.eval()(picture)
    for name in [*old][1:]:
        torch.testing.assert_close(
            after[:, first_channel + new[name]], before[:, first_channel + old[name]], atol=1e-3, rtol=1e-3
        )
