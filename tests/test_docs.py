import doctest
import re
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import cipbench
from cipbench.diffusion import paths
from cipbench.registry import registry
from helpers import GUIDED, ROOT, plan, smoke
from publish import pages
from publish.sources import Sources

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
COMMANDS = {
    page.stem: lines
    for page in PAGES
    for text in ["".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))]
    # Other tests stand in for what needs the reader's package or scans, and for the long `certify`.
    if not re.search("pip install|NAME", text)
    if (lines := re.findall(r"^cipbench (?!certify)([^#\n]+)", text, re.MULTILINE))
}
SUITES = [
    *(
        text
        for page in PAGES
        for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    ),
    *(path.read_text() for path in sorted(ROOT.glob("baselines/suites/*.yaml"))),
]


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name):
    Path("example.py").write_text(EXAMPLES[name])
    runpy.run_path("example.py", run_name="__main__")
    registry.cache_clear()  # an example may have registered a score
    assert list(Path().glob("*/data"))


def shrunk(line):
    if "--model published" in line:  # whose fits are of the `cpu` preset
        return f"{line} --set problem.cases=2 --set problem.draws=16"
    sized = "--problem" in line and not line.startswith(("leaderboard", "report"))
    return line + " --preset smoke" * (sized and "--preset" not in line)


@pytest.mark.parametrize("page", COMMANDS)
def test_commands_run(page, cli, own_registry):
    """In turn, after the page's example, with small files where the reader brings their own."""
    if example := EXAMPLES.get(f"{page}-0"):
        for name in {"example.py", *re.findall(r"--plugin (\S+)", " ".join(COMMANDS[page]))}:
            Path(name).write_text(example)
        made = runpy.run_path("example.py", run_name="__main__")
        for name in {"y", "liver", "lesion"} & made.keys():
            np.save(name, made[name][:2] if name == "y" else made[name])
    if page == "commands":
        smoke("heat", "dps")
    Path("suite.yaml").write_text("preset: smoke\nproblems: gaussian\nmethods: gaussian\n")
    for line in COMMANDS[page]:
        command, _, output = line.partition(">")
        code, printed, errors = cli(shrunk(command))
        assert code == 0, (line, errors)
        Path(output.strip() or "printed").write_text(printed)


@pytest.mark.parametrize("text", SUITES)
def test_suites_are_valid(text):
    Path("suite.yaml").write_text(text)
    assert cipbench.plan_suite("suite.yaml")


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page}: {target}"


def test_every_option_is_documented():
    for name, method in registry().methods.items():
        common = ["guided"] if name in GUIDED else ["learning", "cwgan"]
        shared = "".join((ROOT / f"docs/methods/{page}.md").read_text() for page in common)
        for option in [*method.FitOptions.model_fields, *method.SampleOptions.model_fields]:
            assert f"`{option}`" in shared + (ROOT / f"docs/methods/{name}.md").read_text()


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_the_published_tables_are_the_committed_records(page):
    text = page.read_text()
    assert pages.BLOCK.search(text)
    assert pages.filled(text, Sources()) == text, "Run `make tables`."


def test_no_table_is_typed_in():
    prose = pages.BLOCK.sub("", (ROOT / "BENCHMARKS.md").read_text())
    assert not re.search(r"^\|", prose, re.MULTILINE)


@pytest.mark.parametrize(("name", "lines"), [("Energy", 40), ("Diffpir", 30), ("Pretrained", 20)])
def test_the_guides_examples_are_short(name, lines):
    [code] = (code for code in EXAMPLES.values() if f"class {name}(" in code)
    assert len(code.splitlines()) < lines


def test_each_sampler_had_four_trials_and_its_preset_is_the_best():
    trials = cipbench.plan_suite(ROOT / "baselines/suites/tuning.yaml")
    counts, lines = (
        Counter((t["problem"], t["method"]) for t in trials),
        Sources().lines("tuning"),
    )
    assert counts == {(line["problem"], line["method"]): 4 for line in lines}
    for line in lines:
        problem, label = line["problem"], f"{line['method']} {line['best trial']}"
        [best] = (t["settings"] for t in trials if (t["problem"], t["label"]) == (problem, label))
        tuned, preset = (plan(problem, line["method"], "cpu", one) for one in (best, {}))
        assert tuned.sample_options == preset.sample_options, label


def test_the_examples_in_docstrings_hold():
    assert doctest.testmod(paths)[0] == 0 < doctest.testmod(paths)[1]
