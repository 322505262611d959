"""Import rules that the import-linter contracts in pyproject.toml cannot express."""

import ast
import json
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

PRINT_UNREGISTERED_CHECKS = """
import importlib, json, sys
from unseat.results.catalogue import CATALOGUE
entry_module, *check_modules = sys.argv[1:]
importlib.import_module(entry_module)
registered = set(CATALOGUE)
for module in check_modules:
    importlib.import_module(module)
print(json.dumps(sorted(CATALOGUE.keys() - registered)))
"""


def list_imported_names(path):
    """Return the dotted name of each module and attribute that the file `path` imports."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module or ''}.{alias.name}" for alias in node.names]
    return names


def test_no_test_module_is_imported():
    paths = list((ROOT / "tests").rglob("*.py"))
    test_modules = {path.stem for path in paths if path.stem.startswith("test_")}
    violations = [
        (str(path.relative_to(ROOT)), name)
        for path in paths
        for name in list_imported_names(path)
        if test_modules.intersection(name.split("."))
    ]
    assert violations == []


@pytest.mark.parametrize(
    ("entry_module", "higher_packages"),
    [("unseat.economics.analysis", ["promotion"]), ("unseat.promotion.views", [])],
)
def test_import_registers_all_lower_checks(entry_module, higher_packages):
    """These modules deserialize stored results, which may name a check of any lower package."""
    packages = [path.parent.name for path in ROOT.glob("src/unseat/*/checks.py")]
    assert "abtest" in packages
    check_modules = [f"unseat.{name}.checks" for name in packages if name not in higher_packages]
    command = [sys.executable, "-c", PRINT_UNREGISTERED_CHECKS, entry_module, *check_modules]
    assert json.loads(subprocess.check_output(command)) == []
