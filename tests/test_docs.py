"""The code in the README and the docs runs, and the pages show its real output."""

import re
import shutil
from pathlib import Path

import pytest

import likelihoodlab as ll

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_page_runs_and_shows_what_it_prints(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples" / "data", "examples/data")
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})
    if shown := blocks(page, "text"):
        assert capsys.readouterr().out.split() == " ".join(shown).split()
    for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


def test_reference_has_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = {*ll.__all__, *(f"estimators.{name}" for name in ll.estimators.__all__)}
    assert set(re.findall(r"::: likelihoodlab\.(\S+)", page)) == names - {"estimators"}
