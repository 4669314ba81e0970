"""Brings a user's copy of a bundle up to this release: their changes to its configs are made again in today's."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from toolz import get_in

import hilum
from hilum.core.specs import load_spec, read_json
from hilum.formats.atomic import atomic_folder, write_bytes, write_text
from hilum.workflows.bundle.finding import find_bundle, is_old_config
from hilum.workflows.console import say

RELEASE = "0.2.0"
_ABSENT: Any = object()
_DOTTED = re.compile(r"\b(hilum(?:\.[a-z_0-9]+)+)\.(\w+)")
_IMPORT = re.compile(r"([ \t]*)from (hilum[\w.]*) import (\([^)]*\)|\w[\w, ]*)")
_EXPORTED = r"(?m)^from \S+ import \w+ as (\w+)"
_DEFINED = r"(?m)^(?!from |import )(?:def |class )?(\w[\w, ]*)"
# The rest of the metadata describes the weights, which stay.
_METADATA = ("version", "changelog", "required_packages_version")


def upgrade_bundle(bundle: str | Path) -> list[str]:
    """Upgrades a bundle where it lies, after copying it to a backup beside it. Its weights stay.

    It also gets the configs that are new, and the networks that the bundle has gained.

    Returns:
        The user's changes that could not be carried over, a line each.
    """
    folder, release = find_bundle(bundle), load_spec(f"releases/{RELEASE}")
    configs = {path: read_json(path) for path in sorted(folder.glob("configs/*.json"))}
    old = {path: config for path, config in configs.items() if is_old_config(config)}
    if not old:
        say(f"{folder} needs no upgrade")
        return []
    name = max(release["bundles"], key=lambda name: _likeness(list(old.values()), release["bundles"][name]))
    released, shipped = release["bundles"][name], find_bundle(name) / "configs"
    moves = release["moved"].get(name, {})
    left: list[str] = []
    texts = {}
    for path in sorted({*folder.glob("configs/*.y*ml"), *folder.rglob("*.py")}):
        texts[path] = _renamed(path.read_text(encoding="utf-8"))
    # Whole configs are written last, so that an upgrade that was cut short can be run again.
    for path, config in sorted(configs.items(), key=lambda item: item[0] in old):
        if path.stem == "metadata":
            merged = config | {key: read_json(shipped / path.name)[key] for key in _METADATA}
        elif path in old or path.stem in released:
            like = path.stem if path.stem in released else max(released, key=lambda n: _likeness(config, released[n]))
            base, mine = _renamed_config(released[like]), _renamed_config(config)
            merged = _merged_config(base, mine, read_json(shipped / f"{like}.json"), moves, f"{path.name}: ", left)
        else:
            merged = {_moved_key(key, moves): value for key, value in _renamed_config(config).items()}
        texts[path] = json.dumps(merged, indent=2, ensure_ascii=False) + "\n"
    left += [f"{path.name}: {gone} no longer exists" for path, text in texts.items() for gone in _unknown_names(text)]

    backups = (folder.with_name(f"{folder.name}-{RELEASE}{f'-{n}' if n else ''}") for n in count())
    with atomic_folder(backup := next(path for path in backups if not path.exists())) as draft:
        shutil.copytree(folder, draft, symlinks=True, dirs_exist_ok=True)
    for file in (*shipped.parent.glob("models/*"), *shipped.glob("*.json")):
        target = folder / file.relative_to(shipped.parent)
        if not target.exists() and file.stem not in ("model", *released):
            write_bytes(target, file.read_bytes())
    for path, text in texts.items():
        write_text(path, text)
    say(f"upgraded {folder}; the original is in {backup}")
    for line in left:
        say(f"mend by hand: {line}")
    return left


def _merged_config(base: Any, mine: Any, new: Any, moves: dict[str, str], place: str, left: list[str]) -> Any:
    """`_merged`, with the user's changes to settings that have moved made at their new place."""
    for old, moved in moves.items():
        (was, key), (has, _), (gets, new_key) = _at(base, old), _at(mine, old), _at(new, moved)
        before, after = (get_in([key], holder, _ABSENT) for holder in (was, has))
        if gets is not None and after is not _ABSENT and after != before:
            gets[new_key] = _merged(before, after, get_in([new_key], gets, _ABSENT), f"{place}{old}#", left)
            was[key] = after
    return _merged(base, mine, new, place, left)


def _merged(base: Any, mine: Any, new: Any, place: str, left: list[str]) -> Any:
    """`new` with the changes that lead from `base` to `mine`. Where both changed one value, the user's holds."""
    if mine in (base, new):
        return new
    if new is _ABSENT and base is not _ABSENT:
        left.append(f"{place.rstrip('#')} is gone, and your value was {json.dumps(mine)}")
        return new
    trio = base, mine, new
    if all(isinstance(one, dict) for one in trio) and mine.get("_target_") == base.get("_target_"):
        merged = {
            key: _merged(*(one.get(key, _ABSENT) for one in trio), f"{place}{key}#", left)  # type: ignore[call-arg]
            for key in new | mine
        }
        return {key: value for key, value in merged.items() if value is not _ABSENT}
    if all(isinstance(one, list) and all(isinstance(item, dict | str) for item in one) for one in trio):
        was, has, gets = map(_by_name, trio)
        order = list(has)
        for before, name in zip([None, *gets], gets, strict=False):
            if name not in was and name not in has:
                order.insert(order.index(before) + 1 if before in order else len(order) if before else 0, name)
        steps = (_merged(was.get(n, _ABSENT), has.get(n, _ABSENT), gets.get(n, _ABSENT), place, left) for n in order)
        return [step for step in steps if step is not _ABSENT]
    return mine


def _by_name(steps: list[Any]) -> dict[Any, Any]:
    """The items of a list of transforms, imports or the like, each under a key that says which one it is."""
    seen: Counter[str] = Counter()
    named = {}
    for step in steps:
        name = str(step.get("_target_") if isinstance(step, dict) else step)
        seen[name] += 1
        named[name, seen[name]] = step
    return named


def _leaves(value: Any, place: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, str(key))
    else:
        yield f"{place}={value}"


def _likeness(first: Any, second: Any) -> float:
    ours, theirs = set(_leaves(first)), set(_leaves(second))
    return len(ours & theirs) / len(ours | theirs)


def _moved_key(key: str, moves: dict[str, str]) -> str:
    """An overlay's key `a#b`, where that setting is today."""
    key = key.replace("::", "#")
    return next((new + key.removeprefix(old) for old, new in moves.items() if f"{key}#".startswith(f"{old}#")), key)


def _at(config: Any, place: str) -> tuple[Any, Any]:
    """What holds the setting `a#b`, if anything does, and its key there."""
    *parents, key = (int(part) if part.isdigit() else part for part in place.split("#"))
    return get_in(parents, config), key


def _renamed_config(config: Any) -> Any:
    return json.loads(_renamed(json.dumps(config)))


def _renamed(text: str) -> str:
    """A config or a script, with Hilum's classes and functions under today's names."""

    def import_lines(match: re.Match[str]) -> str:
        lines = []
        for entry in filter(None, map(str.strip, re.sub(r"#.*", "", match[3]).strip("()").split(","))):
            name, *alias = entry.split(" as ")
            module, _, found = (_whereabouts(match[2], name) or f"{match[2]}.{name}").rpartition(".")
            local = alias[0] if alias else name
            lines.append(f"{match[1]}from {module} import {found}{'' if found == local else f' as {local}'}")
        return "\n".join(lines)

    for old, new in load_spec(f"releases/{RELEASE}")["renamed"].items():
        text = re.sub(rf"\b{old}\b", new, text)
    return _DOTTED.sub(lambda match: _whereabouts(*match.groups()) or match[0], _IMPORT.sub(import_lines, text))


def _unknown_names(text: str) -> list[str]:
    imported = [f"{match[2]}.{match[3].split()[0]}" for match in _IMPORT.finditer(text)]
    names = dict.fromkeys([*imported, *(match[0] for match in _DOTTED.finditer(_IMPORT.sub("", text)))])
    return [name for name in names if name not in _names_in_modules() and not _whereabouts(*name.rsplit(".", 1))]


def _whereabouts(module: str, name: str) -> str | None:
    """Where a name of `module` is to be had today: from its top package if that exports it."""
    package = ".".join(module.split(".")[:2])
    holders = [
        other for other, names in _names_in_modules().items() if name in names and f"{other}.".startswith(f"{package}.")
    ]
    if f"{module}.{name}" in _names_in_modules() or not holders:
        return None
    return f"{min(holders, key=lambda other: (other != package, other != module))}.{name}"


@cache
def _names_in_modules() -> dict[str, set[str]]:
    """What each module defines, and each package exports, read without importing any."""
    root, found = Path(hilum.__file__).parent, {}
    for path in (*root.rglob("*.py"), *root.rglob("*.pyi")):
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
        pattern = _EXPORTED if path.suffix == ".pyi" else _DEFINED
        found[module] = set(re.split("[, ]+", " ".join(re.findall(pattern, path.read_text(encoding="utf-8")))))
    return found
