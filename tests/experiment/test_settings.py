"""The reference's table of settings is the code's."""

import re
from pathlib import Path

from ruamel.yaml import YAML

from rllib_ntk.experiment.settings import Settings

PAGE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
SECTION = PAGE.partition("### `algorithm`")[2].partition("\n#")[0]
ROWS = dict(re.findall(r"(?m)^\| `([\w.]+)` \| ([^|]*) \|", SECTION))


def defaults(**given):
    values = Settings(**given).resolved().model_dump()
    dual = values.pop("dual")
    return values | {f"dual.{name}": value for name, value in dual.items()}


def stated(name):
    """The default, then the one for the paper's method if that differs."""
    return [YAML(typ="safe").load(text) for text in re.findall(r"`([^`]+)`", ROWS[name])] or [None]


def test_every_setting_is_listed_with_its_default():
    assert {name: stated(name)[0] for name in ROWS} == defaults()


def test_the_defaults_of_the_papers_method_are_listed():
    paper = {"enforce": "fictitious_returns"}
    assert {name: stated(name)[-1] for name in ROWS} | paper == defaults(**paper)
