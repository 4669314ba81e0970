import json

import pytest

from hilum.core.errors import UsageError
from hilum.core.specs import load_labels
from hilum.guidance.cutting.tissue_roles import name_roles

SITE = {"background": 0, "Ureter": 1, "Nervous_Tissue": 2, "fat": 3}


@pytest.mark.parametrize(
    ("name", "count", "protected"),
    [
        ("thoracoscopy", 8, ["pectoralis major", "rib periosteum", "blood vessel", "nerve"]),
        ("cholecystectomy", 6, ["cystic artery", "cystic duct"]),
    ],
)
def test_shipped_sets(name, count, protected):
    labels = {label.name: label.value for label in load_labels(name)}
    assert len(labels) == count
    assert name_roles(labels)["protected"] == protected


def test_every_source_adds_protection_and_none_lifts_it(tmp_path):
    entries = [{"value": 1, "name": "ureter", "colour": "#ffff00", "protected": True}]
    entries.append({"value": 2, "name": "nervous tissue", "colour": "#ffff00", "protected": False})
    (tmp_path / "site.json").write_text(json.dumps({"labels": entries}))
    assert name_roles(SITE)["protected"] == ["Nervous_Tissue"]
    assert name_roles(SITE, str(tmp_path / "site.json"))["protected"] == ["Ureter", "Nervous_Tissue"]
    assert name_roles(SITE, protect="FAT", stored={"protected": ["Ureter"]})["protected"] == list(SITE)[1:]


def test_a_misspelt_protection_stops_the_run():
    with pytest.raises(UsageError, match=r"cannot protect 'uretr'.*Ureter"):
        name_roles(SITE, protect=["uretr"])
