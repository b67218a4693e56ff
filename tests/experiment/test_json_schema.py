import json

import jsonschema
import pytest

from rllib_ntk.experiment.catalogue import preset_names, preset_text
from rllib_ntk.experiment.json_schema import SCHEMA_FILE, json_schema
from rllib_ntk.experiment.loading import dump_experiment, load_experiment
from rllib_ntk.experiment.reading import parse_yaml
from rllib_ntk.experiment.template import template

VALIDATOR = jsonschema.Draft202012Validator(json_schema())


def complaints(text):
    as_json = json.loads(json.dumps(parse_yaml(text, "text")[0]))
    return [error.message for error in VALIDATOR.iter_errors(as_json)]


def test_the_shipped_schema_is_current():
    VALIDATOR.check_schema(json_schema())
    shipped = json.loads(SCHEMA_FILE.read_text(encoding="utf-8"))
    assert shipped == json_schema(), "run: python -m rllib_ntk.experiment.json_schema"


@pytest.mark.parametrize("name", preset_names())
def test_presets_and_their_dumps_validate(name):
    assert complaints(preset_text(name)) == []
    assert complaints(dump_experiment(load_experiment(name))) == []


def test_the_template_validates():
    assert complaints(template("CartPole-v1")) == []


@pytest.mark.parametrize(("old", "new"), [("at_least", "atleast"), ("episodes", "episode"), ("env:", "en:")])
def test_misspelt_keys_do_not_validate(old, new):
    assert complaints(preset_text("cartpole").replace(old, new))
