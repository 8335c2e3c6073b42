"""The code has the shape that docs/architecture.md describes."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
TABLE = ARCHITECTURE.split("| Package | Job |")[1].split("\n\n")[0]
ROWS = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in TABLE.splitlines()[2:]]
LEVEL = {name: level for level, row in enumerate(ROWS) for name in row}


def module_name(file):
    return ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_name(file): ast.parse(file.read_text()) for file in SOURCE.rglob("*.py")}


def imported_modules(node):
    """The modules of ours that some code imports when it runs, lazily or not, in any spelling."""
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return set()
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names} & TREES.keys()
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        inner = (f"{node.module}.{alias.name}" for alias in node.names)
        return {name if name in TREES else node.module for name in inner} & TREES.keys()
    return set().union(*map(imported_modules, ast.iter_child_nodes(node)))


IMPORTS = {name: imported_modules(tree) for name, tree in TREES.items()}


@pytest.mark.parametrize(
    "code",
    [
        "import skytally.zones.table",
        "from skytally.zones import table",
        "def later():\n    from skytally.zones.table import build_table",
    ],
)
def test_every_spelling_of_an_import_is_seen(code):
    assert imported_modules(ast.parse(code)) == {"skytally.zones.table"}


def test_each_package_imports_only_those_below_it():
    def package(module):
        return module.split(".")[1]

    modules = IMPORTS.keys() - {"skytally", "skytally.__main__"}
    assert set(map(package, modules)) == LEVEL.keys()
    assert not [
        f"{module} imports {other}"
        for module in modules
        for other in IMPORTS[module] - {"skytally"}
        if package(other) != package(module) and LEVEL[package(other)] <= LEVEL[package(module)]
    ]


def test_no_imports_run_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(TREES)


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, times in names.items() if times > 1]


def test_the_architecture_page_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", ARCHITECTURE)
    assert named
    assert not [f for f in named if not any((r / f).exists() for r in (SOURCE / "skytally", ROOT))]
