"""Reads users' overlays of tables that have since changed their shape."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, convert

Table = dict[str, Any]

SHARED_TABLES = (
    "frameworks", "variants", "builds", "dependents", "packages", "advisories", "windows",
)  # fmt: skip
"""The overlays that hold rows of several projects, which now have a file each."""

# These rows of advice.toml became the one row "proposed".
_MERGED_ADVICE = re.compile(r"torch-for-(gpu|driver)|release(-and-cudnn)?|resolve(-for-gpu)?")


class _SharedRows(Struct, forbid_unknown_fields=True):
    """The sections that an overlay of one of SHARED_TABLES may have."""

    built_from_git: list[str] = []
    frameworks: dict[str, Table] = {}
    families: dict[str, Table] = {}
    builds: dict[str, Table] = {}
    dependents: dict[str, Table] = {}
    packages: dict[str, Table] = {}
    advisories: dict[str, Table] = {}
    linux_only: dict[str, str] = {}


def current_table(name: str, rows: Table) -> Table:
    """Returns an overlay of `tables/<name>.toml` in the shape that the table has today."""
    if name == "windows":
        return {key: value for key, value in rows.items() if key not in ("packages", "linux_only")}
    if name in ("advice", "causes") or name.startswith("signatures-"):
        return _with_merged_advice(rows)
    return rows


def _with_merged_advice(table: Table) -> Table:
    """Returns the table with "proposed" for each reference to a row that was merged into it."""

    def renamed(name: object) -> object:
        return "proposed" if _MERGED_ADVICE.fullmatch(str(name)) else name

    result = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            result[key] = _with_merged_advice(value)
        elif key == "fixes" and isinstance(value, list):
            result[key] = list(map(renamed, value))
        elif key == "test":
            result[key] = renamed(value)
    return result


def as_projects(
    name: str, rows: Table, projects: Mapping[str, Table]
) -> Iterator[tuple[str, Table]]:
    """Yields an overlay of one of SHARED_TABLES as overlays of projects, each with its project."""
    if name == "windows":
        rows = {key: rows[key] for key in rows.keys() - current_table(name, rows).keys()}
    shared = convert(rows, _SharedRows)
    by_project = {"framework": shared.frameworks, "family": shared.families}
    by_project |= {"builds": shared.builds, "windows": shared.packages if name == "windows" else {}}
    for section, own_rows in by_project.items():
        yield from ((project, {section: row}) for project, row in own_rows.items())
    for package, row in shared.dependents.items():
        owners = (p for p in projects if projects[p].get("package", {}).get("name") == package)
        yield next(owners, package), {"package": row}
    by_key: dict[str, Table] = {"advisories": shared.advisories, "linux_only": shared.linux_only}
    by_key["behaviours"] = {} if name == "windows" else shared.packages
    for section, keyed_rows in by_key.items():
        for key, row in keyed_rows.items():
            holders = [project for project in projects if key in projects[project].get(section, ())]
            yield from ((project, {section: {key: row}}) for project in holders or [name])
    if shared.built_from_git:
        yield name, {"built_from_git": shared.built_from_git}
