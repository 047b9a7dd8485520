"""The man pages agree with the program, and the other pages with the tree."""

import re
import shlex

import pytest
import yaml

from support.files import files_of
from support.folders import tiny_llama
from support.programs import ROOT, quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

PROGRAM = (ROOT / "man/quantplan.1").read_text()
MANIFEST = (ROOT / "man/quantplan.5").read_text()
NEGATIONS = {"no-pure", "no-parents", "no-quantize", "no-double-quant", "no-keep-temp"}
NEGATIONS |= {"no-stream", "no-multi-token-head"}
SOURCES = [file.read_text() for top in ("src", "ui") for file in (ROOT / top).rglob("*.[ch]")]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*/*.md"))]
READ_BY_GLIB = {
    "g_get_home_dir": "HOME",
    "g_get_tmp_dir": "TMPDIR",
    "g_get_user_cache_dir": "XDG_CACHE_HOME",
    "g_get_user_config_dir": "XDG_CONFIG_HOME",
    "g_get_user_data_dir": "XDG_DATA_HOME",
    "g_get_user_state_dir": "XDG_STATE_HOME",
}


def section(title, page=PROGRAM):
    return page.split(f".Sh {title}\n")[1].split("\n.Sh ")[0]


def long_flags(text):
    return set(re.findall(r"(?<![\w-])--([a-z][a-z-]*)", text))


def items(page):
    return "\n".join(re.findall(r"^\.It .*", page, re.MULTILINE))


def examples(page):
    text = section("EXAMPLES", page)
    blocks = re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", text, re.MULTILINE | re.DOTALL)
    return [block.replace("\\e", "\\") for block in blocks]


def test_the_flags_are_those_of_help():
    offered = long_flags(quantplan("--help").stdout + quantplan("llama-quantize", "--help").stdout)
    assert len(offered) > 20
    assert long_flags(items(PROGRAM).replace("Fl -", "--")) == offered | NEGATIONS
    for page in (PROGRAM, MANIFEST):
        assert long_flags(page.replace("Fl -", "--")) <= offered | NEGATIONS


def test_the_manifests_keys_are_the_plan_flags():
    plan_flags = quantplan("run", "--help").stdout.split("Plan flags:")[1].split("Flags:")[0]
    keys = {"quantplan"} | {flag.replace("-", "_") for flag in long_flags(plan_flags)}
    assert set(re.findall(r"^\.It Ic (\w+)", MANIFEST, re.MULTILINE)) == keys
    assert yaml.safe_load((ROOT / "tests/formats/manifest-1.yaml").read_text()).keys() <= keys


def test_every_preset_is_listed():
    assert {row["name"] for row in quantplan_json("types")["types"]} <= set(
        re.findall(r"\w+", section("PRESETS"))
    )


def test_every_command_is_described_and_has_an_example():
    commands = set(re.findall(r"^  quantplan ([a-z-]+)", quantplan("--help").stdout, re.MULTILINE))
    assert len(commands) >= 7
    for text, before in [
        (section("SYNOPSIS"), r"\.Nm\n\.Cm "),
        (section("DESCRIPTION").split("\n.Ss ")[0], r"\.It Cm "),
        ("".join(examples(PROGRAM)), "quantplan "),
    ]:
        assert set(re.findall(f"^{before}([a-z-]+)", text, re.MULTILINE)) == commands


def test_the_variables_are_those_that_the_sources_read():
    read = set()
    for text in SOURCES:
        read |= {name for call, name in READ_BY_GLIB.items() if f"{call}(" in text}
        read |= set(re.findall(r'hub_timeout\("(\w+)"', text))
        # Some files pass the names through functions of their own.
        if "getenv(" in text:
            read |= set(re.findall(r'"([A-Z][A-Z0-9_]{3,})"', text))
    assert set(re.findall(r"\b[A-Z][A-Z0-9_]{3,}\b", items(section("ENVIRONMENT")))) == read


def test_the_files_are_those_that_the_sources_keep():
    sources, listed = "".join(SOURCES), items(section("FILES"))
    for variable, call in [("CACHE", r"cache_path\("), ("STATE", r"state_dir\(\), PACKAGE, ")]:
        kept = set(re.findall(call + r'"([\w-]+)"', sources))
        assert set(re.findall(rf"XDG_{variable}_HOME/quantplan/([\w-]+)", listed)) == kept != set()


def test_the_exit_statuses_are_those_listed():
    assert re.findall(r"\d+", items(section("EXIT STATUS"))) == ["0", "1", "2"]
    quantplan("plan", "demo", "--exclude", "matches_nothing", status=0)
    quantplan("plan", "absent.gguf", status=1)
    quantplan("plan", "demo", "--type", "nonsense", status=2)


def test_every_page_is_installed():
    makefile = (ROOT / "Makefile.am").read_text().replace("\\\n", " ")
    listed = " ".join(re.findall(r"dist_doc_DATA =(.*)", makefile)).split()
    pages = [str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("[!.]*.*[!~]")]
    assert sorted(listed) == sorted(["NEWS", "README.md", *pages])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Each link's file, and its anchor or an empty string."""
    found = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.is_file() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@pytest.mark.parametrize("part", ["guide", "reference", "internals"])
def test_every_page_is_in_its_index(part):
    index = ROOT / "docs" / part / "README.md"
    assert set(index.parent.glob("*.md")) - {target for target, _ in links(index)} == {index}


def test_the_paths_that_pages_name_exist():
    """A name in capitals, such as MODEL_TYPE.json, is a placeholder."""
    pattern = r"`((?:src|ui|data|tests|tools|contrib)/[a-z0-9_./-]+)`"
    named = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    assert len(named) > 50
    assert [path for path in sorted(named) if not (ROOT / path).exists()] == []


def test_the_pages_that_other_files_name_exist():
    folders = ["src", "ui", "data", "man", "tests", "tools"]
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    suffixes = {".c", ".h", ".py", ".json", ".1", ".5"}
    texts = [
        file.read_text()
        for file in files
        if (file.suffix in suffixes and "corpus" not in file.parts) or file.name == "run"
    ]
    named = set(re.findall(r"\bdocs/[\w/-]+\.(?:md|png)", "".join(texts)))
    assert len(named) > 5
    assert [path for path in sorted(named) if not (ROOT / path).is_file()] == []


def test_the_warnings_are_those_that_the_sources_give():
    call = r'\b(?:warnings_add|\w+_warn)\([^";]*?,\s*"([a-z0-9]+(?:-[a-z0-9]+)*)",'
    listed = (ROOT / "docs/reference/warnings.md").read_text().split("|---|\n")[1]
    assert set(re.findall(r"`([\w-]+)`", listed)) == set(re.findall(call, "".join(SOURCES)))


def test_the_commands_in_the_examples_run(hub, tmp_path, monkeypatch):
    """A tiny model stands in for the real one, in a folder and on the hub."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    name = "SmolLM2-360M-Instruct"
    hub.publish(f"HuggingFaceTB/{name}", files_of(tiny_llama(blocks=1).write(tmp_path / name)))
    for line in "".join(examples(PROGRAM)).replace("\\\n", "").splitlines():
        messages = quantplan(*shlex.split(line)[1:]).stderr
        assert name in line or "warning" not in messages


def test_the_example_manifest_opens(tmp_path):
    [text] = examples(MANIFEST)
    (tmp_path / "plan.yaml").write_text(text)
    assert quantplan_json("plan", "plan.yaml")["warnings"] == []
