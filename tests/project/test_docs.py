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
TEXT = "\n".join(PAGES[file] for file in sorted(PAGES))
DECODER = ROOT / "weights/examples/esmfold2_atom_attention_decoder"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A folder with the examples, and with the files that stand for a user's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (tmp_path / "x.safetensors").symlink_to(f"{DECODER}.inputs.safetensors")
    (tmp_path / "w.safetensors").symlink_to(f"{DECODER}.weights.safetensors")


@pytest.mark.parametrize(
    "command", re.findall(r"^(?:\$ )?python run\.py (.+)$", TEXT, re.MULTILINE)
)
def test_a_command_runs(checkout, command):
    write_published_files(shlex.split(command))
    assert main(shlex.split(command, comments=True)) == 0


@pytest.mark.parametrize("snippet", re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL))
def test_a_snippet_runs(checkout, snippet):
    names = {}
    exec(snippet, names)
    assert names.keys() & {"update", "outputs"}


def test_the_example_is_quoted_whole():
    assert MODEL.read_text() in PAGES[ROOT / "docs/configs.md"]


def test_links_lead_to_files():
    targets = [
        page.parent / target
        for page, text in PAGES.items()
        for target in re.findall(r"\]\(([^)#]+)", text)
    ]
    assert [target for target in targets if not target.exists()] == []
