"""The docs' examples run, and their references are complete."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
import references

from tests.support.paths import ROOT

PAGES = {p: p.read_text(encoding="utf-8") for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=page.name, marks=[] if page.name == "README.md" else [pytest.mark.slow]
        )
        for page in sorted(PAGES)
        if EXAMPLE.search(PAGES[page])
    ],
)
def test_examples(page, cli, monkeypatch):
    scenario_by_file = {"log.csv": "autocomplete", "signals.csv": "feed", "": "search"}
    assert (
        cli(
            "demo", next(scenario_by_file[file] for file in scenario_by_file if file in PAGES[page])
        ).code
        == 0
    )
    monkeypatch.chdir("unseat-demo")
    if "unseat window cut" in "".join(example for _, example in EXAMPLE.findall(PAGES[page])):
        shutil.rmtree(".unseat")
    for name, content in re.findall(r"`(\w+\.toml)`:\n\n```toml\n(.*?)```", PAGES[page], re.DOTALL):
        Path(name).write_text(content)
    for kind, example in EXAMPLE.findall(PAGES[page]):
        if kind == "python":
            exec(example, {})
            continue
        for command, expected_output in re.findall(
            r"^\$ (unseat .*)\n((?:(?!\$ ).*\n)*)", example.replace("\\\n", ""), re.M
        ):
            run = cli(*shlex.split(command)[1:])
            assert run.code == 0, run.err
            pattern = ".*".join(re.escape(part.strip()) for part in expected_output.split("..."))
            assert re.match(pattern, run.out, re.DOTALL), run.out


def test_generated_references_are_current():
    assert [
        path.name for path, text in references.render_pages().items() if text != PAGES[path]
    ] == []


def test_every_option_is_documented_outside_the_reference():
    prose = "\n".join(text for page, text in PAGES.items() if page.name != "commands.md")
    for command_line, command in references.iterate_commands():
        assert command_line in prose
        for option in command.params:
            assert isinstance(option, click.Argument) or f"`{option.opts[-1]}" in prose


def test_relative_links_resolve():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", text):
            path = Path(page.parent, target or page.name).resolve()
            titles = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            assert path.exists() and anchor in {"", *anchors}, (page.name, target, anchor)
