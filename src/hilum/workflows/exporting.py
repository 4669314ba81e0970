"""A bundle's network to ONNX."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hilum.core.specs import read_json
from hilum.runtime.onnx_export import export_onnx
from hilum.runtime.weights import read_card
from hilum.workflows.bundles import find_config
from hilum.workflows.console import progress_bar, say
from hilum.workflows.launch import load_recipe


def export_bundle(bundle: str | Path, output: str | Path, overrides: Mapping[str, Any] | None = None) -> Path:
    """Writes `output` if it ends in .onnx, else `output`/model.onnx, and returns that file."""
    path = Path(output) if Path(output).suffix.lower() == ".onnx" else Path(output, "model.onnx")
    fixed = {"dataset_dir": path.parent, "output_dir": path.parent, "device": "cpu", "precision": "float32"}
    recipe = load_recipe(bundle, "inference", {**(overrides or {}), **fixed})
    card = read_card(recipe.build("weights"))
    properties = {
        "labels": json.dumps(recipe.build("labels")),
        "terms": card.network_terms,
        "weights_sha256": card.sha256,
    }
    value_range = read_json(find_config(bundle, "metadata"))["network_data_format"]["inputs"]["image"]["value_range"]
    with progress_bar("Exporting"):
        difference = export_onnx(
            recipe.build("network"),
            path,
            recipe.build("export_shape"),
            value_range or (0, 1),
            properties,
            recipe.config.get("export_free_axes", ()),
        )
    say(f"onnxruntime agrees with torch to {difference:.1e} -> {path}")
    return path
