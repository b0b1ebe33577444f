"""Families of interchangeable parts: a package with one module for each, so that a new file is all that one needs."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def member_names(package: str) -> list[str]:
    """The modules' names in order, with hyphens for underscores. Neither they nor `package` are imported."""
    spec = find_spec(package)
    assert spec and spec.submodule_search_locations
    names = (module.name for module in pkgutil.iter_modules(spec.submodule_search_locations))
    # Stray files such as "mesh copy.py" are no members.
    return [name.replace("_", "-") for name in names if name.isidentifier()]


def import_members(package: str) -> dict[str, Any]:
    return {name: import_module(f"{package}.{name.replace('-', '_')}") for name in member_names(package)}
