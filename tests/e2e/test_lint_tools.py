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
    found = check_includes({"src/quant/ggml/x.h": f"\n#include {header}\n"}, status=1)
    assert found.startswith(f"src/quant/ggml/x.h:2: src/quant may not include {folder};")


def test_a_new_folder_needs_a_place():
    assert "src/new is not in the table" in check_includes({"src/new/x.c": ""}, status=1)


def check(tool, files, status):
    write(files)
    return run(sys.executable, ROOT / f"tools/check_{tool}.py", ".", status=status).stderr


@pytest.mark.parametrize(
    "definition",
    [
        "typedef struct {\n    struct { int a; } inner;\n    void (*call)(int);\n} Twin;",
        "typedef enum { A, B } Twin;",
        "struct Twin {\n    int a;\n};",
        "typedef bool (*Twin)(int a, int b);",
        "typedef bool Twin(int a, int b);",
        "typedef float Twin[LENGTH];",
        "typedef int Other, *Twin;",
        "typedef float Twin __attribute__((vector_size(16)));",
    ],
)
def test_a_type_name_is_defined_once(definition):
    files = {"src/base/a.h": "typedef int Twin;\n", "ui/cli/b.c": f"/* A\n b */\n{definition}\n"}
    found = check("type_names", files, status=1)
    assert found == "src/base/a.h:1: the type Twin is also defined at ui/cli/b.c:3; rename one\n"


def test_declarations_comments_and_branches_define_no_second_type():
    files = {
        "src/base/a.h": "typedef struct Model Model;\n/* typedef int Lane; */\n",
        "src/base/b.h": 'typedef struct Model Model;\nchar *text = "typedef int Lane;";\n',
        "src/base/a.c": "struct Model {\n    int a;\n};\n",
        "src/base/c.h": "#if A\ntypedef int Lane;\n#else\ntypedef long Lane;\n#endif\n",
    }
    assert check("type_names", files, status=0) == ""


ROWS = {
    "src/formats/mlx.c": 'const Format format_mlx = {.name = "mlx"};\n',
    "src/container/gguf/write.c": 'const Container container_gguf = {.name = "GGUF"};\n',
}


@pytest.mark.parametrize(
    "code",
    [
        "format == &format_mlx",
        "format->container != &container_gguf",
        'format == format_named("mlx")',
        'container == container_named("GGUF")',
        'format_named("compressed-tensors") != format',
        'const Format *mlx = format_named("mlx"); return format == mlx',
        'g_str_equal(layout->target.format->name, "mlx")',
        'strcmp("GGUF", format->container->name)',
    ],
)
def test_only_its_own_folders_test_for_a_format(code):
    homes = dict.fromkeys(["src/formats/x.c", "src/export/hf/x.c"], f"{code};\n")
    assert check("format_tests", ROWS | homes, status=0) == ""
    found = check("format_tests", {"src/export/x.c": f"\n{code};\n"}, status=1)
    assert found.startswith("src/export/x.c:2: tests for a particular format")


def test_any_folder_may_select_a_format_and_ask_its_row():
    code = """/* Not format == &format_mlx. */
        const Format *gguf = format_named("gguf");
        if (format == model->format || format->container->describes_model || gguf->types != 0)
            return gguf;
    """
    assert check("format_tests", ROWS | {"src/plan/x.c": code}, status=0) == ""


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
