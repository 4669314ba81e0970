"""A bundle of the user's own, copied from another."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hilum.core.errors import UsageError
from hilum.core.specs import read_json
from hilum.formats.atomic import atomic_folder, write_text
from hilum.reports.page import write_json
from hilum.workflows.bundle.finding import find_bundle


def copy_bundle(bundle: str | Path, output: str | Path, weights: str | Path | None = None) -> Path:
    """Copies a bundle to the new folder `output`. With `weights`, its labels, terms and model card become theirs."""
    source, target = find_bundle(bundle), Path(output).expanduser()
    if target.exists() or target.resolve().is_relative_to(source):
        raise UsageError(f"{target} must be a new folder outside the bundle")
    with atomic_folder(target) as draft:
        for file in (path for path in source.rglob("*") if path.is_file()):
            # Not copytree, which would carry over the permissions of a read-only install.
            (draft / file.parent.relative_to(source)).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / file.relative_to(source))
        if weights is not None:
            _adopt_weights(draft, weights)
    return target


def _adopt_weights(bundle: Path, weights: str | Path) -> None:
    from hilum.runtime.weights import read_card, read_recall  # A plain copy need not wait for torch.
    from hilum.workflows.bundle.recipe import load_recipe

    paths = {"dataset_dir": bundle, "output_dir": bundle}
    old_labels = load_recipe(bundle, overrides=paths).build("labels")
    recipe = load_recipe(bundle, overrides=paths | {"weights": weights})
    recipe.build("network")  # Refuses weights that do not fit.
    shutil.copyfile(recipe.build("weights"), bundle / "models" / "model.pt")
    if "anatomy_weights" in recipe.config:
        with suppress(shutil.SameFileError):
            shutil.copyfile(recipe.build("anatomy_weights"), bundle / "models" / "anatomy.pt")
    card, labels = read_card(bundle / "models" / "model.pt"), recipe.build("labels")

    metadata = read_json(bundle / "configs" / "metadata.json")
    _relabel(metadata["network_data_format"]["outputs"]["pred"], old_labels, labels)
    classes = ", ".join(f"{value} {name}" for name, value in labels.items())
    metadata |= dict.fromkeys(("label_classes", "pred_classes"), classes)
    metadata |= dict.fromkeys(("data_source", "copyright"), card.terms)
    metadata |= {"description": metadata["task"], "eval_metrics": {}}
    write_json(bundle / "configs" / "metadata.json", metadata)
    write_text(bundle / "docs" / "data_license.txt", f"{card.terms}\n")
    summary = f"Labels: {classes}. The weights' SHA-256 is {card.sha256}."
    recall = read_recall(bundle / "models" / "model.pt", card.validation.get("size", ()))
    summary += "".join(f"\n- {name}: {figures.text}" for name, figures in recall.items())
    write_text(bundle / "docs" / "README.md", f"# {metadata['name']}\n\n{summary}\n\n{card.terms}\n")


def _relabel(output: dict[str, Any], old: Mapping[str, int], new: Mapping[str, int]) -> None:
    """Channels that are no labels, such as a box's sides, stay where they are."""
    channels = list(output["channel_def"].values())
    places = [place for place, name in enumerate(channels) if name in old]
    names = [name for name, value in new.items() if value or name in channels]
    channels[places[0] : places[-1] + 1] = names
    output["num_channels"] += len(names) - len(places)
    output["channel_def"] = dict(enumerate(channels))
