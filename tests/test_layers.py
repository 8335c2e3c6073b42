"""Imports run down the table of docs/architecture.md, never up or sideways."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/architecture.md").read_text().split("| Package | Job |")[1].split("\n\n")[0]
ROWS = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in TABLE.splitlines()[2:]]
LEVEL = {name: level for level, row in enumerate(ROWS) for name in row}


def test_each_package_imports_only_those_below_it():
    wrong = []
    for package, level in LEVEL.items():
        files = list((ROOT / "src/skytally" / package).rglob("*.py"))
        assert files
        for file in files:
            for node in ast.walk(ast.parse(file.read_text())):
                name = node.module if isinstance(node, ast.ImportFrom) else ""
                other = name.removeprefix("skytally.").split(".")[0]
                if other != package and LEVEL.get(other, len(ROWS)) <= level:
                    wrong.append(f"{file.relative_to(ROOT)}: {name}")
    assert not wrong
