"""The experiment file's JSON Schema, for editors. Running this module rewrites the shipped copy."""

import json
from pathlib import Path
from typing import Any

from rllib_ntk.experiment.schema import FORMAT, Experiment

SCHEMA_FILE = Path(__file__).with_name("experiment.schema.json")


def json_schema() -> dict[str, Any]:
    """That of an experiment file, for editors."""
    schema = Experiment.model_json_schema()
    schema["properties"] |= {
        "format": {"const": FORMAT, "description": "The version of this file format."},
        "versions": {"type": "object", "description": "The packages that a run used."},
        "code_folder": {"type": "string", "description": "Where code is found, if not beside this file."},
    }
    for section in ("define", "constraints", "budgets"):  # null when every entry is commented out
        schema["properties"][section]["type"] = [schema["properties"][section]["type"], "null"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "required": ["env", "stop"]}


if __name__ == "__main__":
    SCHEMA_FILE.write_text(json.dumps(json_schema(), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
