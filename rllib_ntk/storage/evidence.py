"""The results of `evaluate` and `verify`, kept in the run folder and tied to what they are about."""

import hashlib
import json
import logging
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from rllib_ntk.experiment.reading import read_yaml
from rllib_ntk.storage.folder import EVIDENCE, EXPERIMENT, RunFolder

FORMAT = 1
VERIFICATION = "verify"

logger = logging.getLogger("rllib_ntk")


def evaluation_name(deterministic: bool, guard: bool) -> str:
    """Each way of acting has its own result."""
    return "evaluate" + "-deterministic" * deterministic + "-no-guard" * (not guard)


def subject(run: RunFolder) -> dict[str, str]:
    """What a result is about. Take it before reading the policy: training may replace that at any moment."""
    experiment = hashlib.sha256(run.require(EXPERIMENT).read_bytes()).hexdigest()
    return {"policy_sha256": run.policy_sha256(), "experiment_sha256": experiment}


def keep(run: RunFolder, name: str, about: dict[str, str], result: dict[str, Any]) -> None:
    """It replaces the last of that `name`. A folder that cannot be written only costs a warning."""
    stamp = {"format": FORMAT, "made": datetime.now(UTC).isoformat(timespec="seconds")}
    try:
        run.write(
            f"{EVIDENCE}/{name}.json",
            json.dumps(stamp | about | result, indent=2, ensure_ascii=False).encode(),
        )
    except OSError as error:
        logger.warning(
            "The result is not kept in %s, which cannot be written (%s).", run.name, error.strerror
        )


def stored_results(run: RunFolder) -> dict[str, dict[str, Any]]:
    """By name, those that are about the run's present policy and experiment."""
    found, about = {}, subject(run) | {"format": FORMAT}
    for path in sorted((run.path / EVIDENCE).glob("*.json")):
        with suppress(ValueError, AttributeError):
            if about.items() <= (result := json.loads(path.read_bytes())).items():
                found[path.stem] = result
    return found


def evidence(run: RunFolder) -> dict[str, Any]:
    """All that is known of the present policy, in brief. `verdicts` are by where they come from."""
    summary = run.summary()
    results = ({"train": summary} if run.verdicts_are_current() else {}) | stored_results(run)
    return {
        "policy_sha256": run.policy_sha256(),
        "versions": read_yaml(run.require(EXPERIMENT)).get("versions", {}),
        "verdicts": {
            name: [
                {key: entry.get(key) for key in ("name", "kind", "words", "verdict", "ok", "detail")}
                for entry in result["verdicts"]
            ]
            for name, result in results.items()
        },
    }
