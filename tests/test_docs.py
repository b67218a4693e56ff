"""The manual's examples work. A page's blocks run in order, in one folder.

A block that starts with `# name.py` or `# name.yaml` is saved under that name. YAML with no `env` is tried on CartPole.
Training stops after one update, except in the tutorial. A run or file that a page takes for granted is a small one.
Python that starts Ray has only its imports run, and such commands are only parsed; tests/rllib covers what they do.
"""

import ast
import re
import shlex
import shutil
import textwrap
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from rllib_ntk.cli import app
from rllib_ntk.experiment.catalogue import preset_names
from rllib_ntk.experiment.loading import load_experiment, read_yaml
from rllib_ntk.experiment.sweep import load_sweep
from rllib_ntk.storage.progress import Progress
from tests.stored_runs import stored_run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "deploy" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
STARTS_RAY = re.compile(r"start_ray|Tuner|num_env_runners|num_learners")
NEEDS_MORE = {"--address", "--video", "model.onnx"}  # a cluster, a renderer, a peer's file

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


@pytest.fixture(scope="module")
def a_run(tmp_path_factory):
    rule = {"name": "lean", "when": "angle > 0.1", "action": "right", "at_least": 0.95}
    folder = stored_run(
        tmp_path_factory.mktemp("run"), 1, True, env="CartPole-v1", constraints=[rule], stop={"episodes": 5}
    )
    return folder


def try_yaml(text):
    path = Path(file[1] if (file := re.match(r"# (\w+\.yaml)\n", text)) else "example.yaml")
    path.write_text(text, encoding="utf-8")
    keys = read_yaml(path)
    if "experiment" in keys:
        load_sweep(path)
    else:
        load_experiment(path, {} if "env" in keys else {"env": "CartPole-v1"}, needs_stop=False).problem()


def try_python(text, names, a_run):
    tree = ast.parse(text)
    if file := re.match(r"# (\w+\.py)\n", text):
        Path(file[1]).write_text(text, encoding="utf-8")
    if STARTS_RAY.search(text):
        tree.body = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    for folder in re.findall(r'load_policy\("([^"]+)"', text):
        if f'out="{folder}"' not in text and not Path(folder).exists():
            shutil.copytree(a_run, folder)
    exec(compile(tree, "example", "exec"), names)


def try_commands(text, a_run=None, statuses=()):
    for line in text.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^\s*(?:\$ )?|-- +|&& +|bin/)rllib-ntk +(\w.*)", line):
            words = takewhile(lambda word: word not in ("|", ">", "&&"), shlex.split(found[1], comments=True))
            name, *arguments = words
            options = typer.main.get_command(app).commands[name].make_context(name, [*arguments]).params
            file = options.get("file", "")
            if name == "tune" and file.startswith("tune_configs/"):
                load_sweep(ROOT / file)
            elif file in preset_names() or file.startswith("examples/"):
                load_experiment(file if file in preset_names() else ROOT / file, options["overrides"] or ())
            elif file and not options.get("resume"):
                assert file.endswith(".yaml"), f"{file} is not a preset"
            if a_run and line.startswith("rllib-ntk") and name != "tune" and not NEEDS_MORE & set(arguments):
                run_command(name, arguments, a_run, statuses)


def run_command(name, arguments, a_run, statuses):
    for before, word in pairwise([name, *arguments]):
        if before == "--out" or Path(word).exists():
            continue
        if word.startswith("runs/"):
            shutil.copytree(a_run, word)
        elif word.endswith(".yaml"):
            Path(word).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / word if word.startswith("examples/") else a_run / "experiment.yaml", word)
    result = CliRunner().invoke(app, [name, *arguments], catch_exceptions=False)
    assert result.exit_code in statuses, result.output


@each_page
def test_its_examples_run(page, a_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not (is_tutorial := page.name == "tutorial.md"):
        monkeypatch.setattr(
            Progress, "reached", lambda progress, stop: "env_steps" if progress.updates else None
        )
    observation = np.zeros(4, np.float32)
    names = {"__name__": "example", "observation": observation, "observations": [observation]}
    for language, block in FENCE.findall(page.read_text(encoding="utf-8")):
        text = textwrap.dedent(block)
        if language == "yaml":
            try_yaml(text)
        elif language == "python":
            try_python(text, names, a_run)
        elif language in ("sh", "bash", "console"):
            try_commands(text, a_run, (0,) if is_tutorial else (0, 1))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda file: file.name)
def test_an_example_resolves_and_changes_no_hyperparameter(file):
    problem = load_experiment(file).problem()
    assert problem.constraints and "algorithm" not in read_yaml(file)


@pytest.mark.parametrize("line", ["train cartpole --steps 5", "train cartpol", "check cartpole --set lr=1"])
def test_a_wrong_command_line_would_be_noticed(line):
    with pytest.raises(Exception, match=r"--steps|cartpol is|'lr'"):
        try_commands(f"rllib-ntk {line}")
