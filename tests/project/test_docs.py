"""The commands, snippets and links that the docs show."""

import re
import shlex

import pytest

from biotorch_assembly.cli.main import main
from tests.checkpoints.published_files import write_published_files
from tests.helpers import EXAMPLES, MODEL, ROOT

PAGES = {
    file: file.read_text(encoding="utf-8") for file in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A folder with the examples."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(EXAMPLES)


# A command, with the exit code if a comment gives one, or a Python snippet.
STEP = re.compile(
    r"^(?:\$ python run\.py|python run\.py|biotorch-assembly) (?P<command>[^\n]+)$"
    r"|^```python\n(?P<snippet>.*?)```",
    re.MULTILINE | re.DOTALL,
)


@pytest.mark.parametrize(
    "page", sorted(page for page, text in PAGES.items() if STEP.search(text)), ids=lambda p: p.name
)
def test_a_pages_commands_and_snippets_run_in_order(checkout, page, capsys):
    names = {}
    for step in STEP.finditer(PAGES[page]):
        if step["snippet"]:
            exec(step["snippet"], names)
            continue
        words = shlex.split(step["command"], comments=True)
        write_published_files(words)
        code = int(step["command"].partition("# exits ")[2] or 0)
        assert main(words) == code, (step["command"], capsys.readouterr().err)


def test_the_readme_shows_what_its_example_prints(checkout, capsys):
    command, shown = re.search(
        r"\$ python run\.py (.+)\n([^`]*)", PAGES[ROOT / "README.md"]
    ).groups()
    main(shlex.split(command))
    # The last two lines hold a time and a date.
    assert capsys.readouterr().out.splitlines()[:-2] == shown.splitlines()[:-2]


def test_the_example_is_quoted_whole():
    assert MODEL.read_text() in PAGES[ROOT / "docs/configs.md"]


def test_links_lead_to_files():
    targets = [
        page.parent / target
        for page, text in PAGES.items()
        for target in re.findall(r"\]\(([^)#]+)", text)
    ]
    assert [target for target in targets if not target.exists()] == []
