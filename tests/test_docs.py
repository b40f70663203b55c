import re
import runpy
from pathlib import Path

import pytest

import cipbench
from cipbench.registry import registry
from helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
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


@pytest.mark.parametrize("text", SUITES)
def test_suites_are_valid(text):
    Path("suite.yaml").write_text(text)
    assert cipbench.plan_suite("suite.yaml")


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page}: {target}"


def test_every_option_is_documented():
    shared = (ROOT / "docs/methods/learning.md").read_text() + (
        ROOT / "docs/methods/cwgan.md"
    ).read_text()
    for name, method in registry().methods.items():
        for option in [*method.FitOptions.model_fields, *method.SampleOptions.model_fields]:
            assert f"`{option}`" in shared + (ROOT / f"docs/methods/{name}.md").read_text()


def test_the_published_tables_are_the_committed_records():
    tables = cipbench.leaderboard(ROOT / "baselines", format="markdown")
    assert tables in (ROOT / "BENCHMARKS.md").read_text()
