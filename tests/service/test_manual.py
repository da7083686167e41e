"""Runs the `sh` and `python` blocks of the manual, in the order in which a reader meets them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.server import COMMAND, KEY, Server

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A new one, as a reader has: the manual's names must be free."""
    with Server(tmp_path_factory.mktemp("reader")) as running:
        yield running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    (folder / "tauserve-data").mkdir()
    (folder / "tauserve-data/admin.key").write_text(f"{KEY}\n")
    return folder


@pytest.fixture(scope="module")
def follow(server, folder):
    environment = server.environment | {
        "PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "client")]),
        "NO_PROXY": "127.0.0.1",
    }

    def output_of(page):
        """Python blocks with no command between them are one program, as in a notebook."""
        text = (ROOT / "docs" / page).read_text().replace(":8000", f":{server.port}")
        programs, output = [], ""
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
            if programs and programs[-1][0] == language:
                programs[-1][1] += code
            else:
                programs.append([language, code])
        for language, code in programs:
            runner = ["bash", "-euc"] if language == "sh" else [sys.executable, "-c"]
            done = subprocess.run(
                [*runner, code], cwd=folder, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{code}\n{done.stderr}"
            output += done.stdout
        return output

    return output_of


@pytest.fixture(scope="module")
def tutorial(follow):
    return follow("tutorial.md")


def test_the_tutorial_goes_from_an_export_to_a_served_policy(tutorial, server):
    assert "The effect differs between users, and the model can tell who responds more" in tutorial
    assert re.search(r"If (?=.*plan is free)(?=.*age ≤ 4[3-6]).*: ad\n", tutorial)
    assert "Fell back: False" in tutorial
    profit = server.ok("GET", "/models/spring/versions/1/profit?price=1000&cost=100")
    assert profit["value"]["estimate"] == pytest.approx(50, abs=15)
    assert profit["baselines"]["everyone"]["ad"]["estimate"] < 0


def test_the_command_lines_examples_run(tutorial, follow, folder):
    assert "Smallest detectable effect" in follow("command-line.md")
    assert pl.read_csv(folder / "whom-to-treat.csv")["treat"].mean() == pytest.approx(
        0.25, abs=0.05
    )
    results = json.loads((folder / "results.json").read_text())
    assert (results["draws"], results["unmatched_outcomes"]) == (1, 0)


def test_the_clients_examples_run(tutorial, follow):
    assert "Against holdout" in follow("client.md")


def test_the_guides_links_lead_somewhere():
    guides = ("tutorial", "pages", "client", "command-line", "learners")
    for page in (ROOT / "README.md", *(ROOT / "docs" / f"{guide}.md" for guide in guides)):
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
