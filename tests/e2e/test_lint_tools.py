"""The project's own checks fail when they should."""

import shutil
import sys
from pathlib import Path

import pytest

from support.programs import ROOT, run

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def check_includes(files, status):
    headers = ["src/base/a.h", "src/plan/config/b.h", "ui/cli/c.h", "tests/unit/d.h"]
    table = {
        "docs/internals/architecture.md": (ROOT / "docs/internals/architecture.md").read_text()
    }
    write(dict.fromkeys(headers, "") | table | files)
    return run(sys.executable, ROOT / "tools/check_includes.py", ".", status=status).stderr


def test_a_folder_may_include_itself_and_those_above():
    text = '#include "base/a.h"\n#include "plan/config/b.h"\n#include <stdio.h>\n'
    assert check_includes({"src/plan/x.c": text}, status=0) == ""


@pytest.mark.parametrize(
    "header, folder",
    [
        ('"plan/config/b.h"', "src/plan"),
        ("<plan/config/b.h>", "src/plan"),
        ('"../../plan/config/b.h"', "src/plan"),
        ('"cli/c.h"', "ui/cli"),
        ('"tests/unit/d.h"', "tests/unit"),
    ],
)
def test_a_folder_may_not_include_any_other(header, folder):
    found = check_includes({"src/codec/kernels/x.h": f"\n#include {header}\n"}, status=1)
    assert found.startswith(f"src/codec/kernels/x.h:2: src/codec may not include {folder};")


def test_a_new_folder_needs_a_place():
    assert "src/new is not in the table" in check_includes({"src/new/x.c": ""}, status=1)


@pytest.mark.skipif(not shutil.which("clang") or not shutil.which("clang-tidy"), reason="no clang")
def test_only_clean_results_of_the_same_input_are_remembered():
    def tidy(status):
        run(ROOT / "tools/tidy-file", "memory", "x.c", "-std=c11", status=status)

    settings = "Checks: bugprone-macro-parentheses\nWarningsAsErrors: '*'\nHeaderFilterRegex: x\n"
    macro = "#define TWICE(x) x * 2"
    Path("memory").mkdir()
    write({".clang-tidy": settings, "x.c": '#include "x.h"\n', "x.h": f"{macro} // NOLINT\n"})
    tidy(status=0)
    tidy(status=0)
    assert len(list(Path("memory").iterdir())) == 1
    write({"x.h": f"{macro}\n"})
    tidy(status=1)
    tidy(status=1)
