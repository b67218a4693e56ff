"""The ONNX model: the traced network, then the action distribution and the guard, and the names as metadata."""

import hashlib
import io
import json
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper

from rllib_ntk import __version__
from rllib_ntk.errors import InputError
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import POLICY_FILE
from rllib_ntk.runs.export import arrays as xp
from rllib_ntk.runs.export.arrays import Tape, Value
from rllib_ntk.runs.export.guarding import guarded
from rllib_ntk.storage.folder import RunFolder

FORMAT = 2
INPUT = "observations"


def export_onnx(folder: str | PathLike[str], out: str | PathLike[str], force: bool = False) -> Path:
    """Write the policy of a run folder to the file `out`. Unless `force`, it must be judged to meet all."""
    run, path = RunFolder(folder), Path(out).expanduser()
    if path.is_file() and path.suffix.lower() != ".onnx":
        raise InputError(
            f"--out: {path} exists and is no .onnx file, so it is not overwritten. Give another name."
        )
    model = to_onnx(run.policy())
    if not force and (objection := _objection(run)):
        raise InputError(f"{run.name}: {objection} To export it anyway, add --force (in Python, force=True).")
    try:
        RunFolder(path.parent).write(path.name, model.SerializeToString())
    except OSError as error:
        raise InputError(f"--out: {path} cannot be written ({error.strerror}). Choose another.") from None
    return path


def _objection(run: RunFolder) -> str | None:
    summary, digest = run.summary(), hashlib.sha256(run.require(POLICY_FILE).read_bytes()).hexdigest()
    if not summary["finished"]:
        return "its policy has not been judged, as the run is unfinished. Finish it with `train --resume`."
    if summary.get("policy_sha256", digest) != digest:
        return f"its {POLICY_FILE} is not the one that was judged."
    failed = [f"{entry['name']} ({entry['verdict']})" for entry in summary["verdicts"] if not entry["ok"]]
    return f"its policy is not shown to keep to {', '.join(failed)}." if failed else None


def to_onnx(policy: Policy) -> onnx.ModelProto:
    """[n, features] in, at their own precision; `policy.probs` out, and for a Box also `mean` and `std`."""
    problem, tape = policy.problem, Tape()
    precision = helper.np_dtype_to_tensor_dtype(problem.observations.dtype)
    flat = Value(tape, INPUT, precision).to(xp.float64)
    logits, further = policy.head.exported(tape.include(_traced(policy), flat, xp.float32).to(xp.float64), xp)
    if policy.guarded and problem.conditions:
        probabilities = guarded(logits, flat, problem.conditions)
    else:
        probabilities = xp.apply("Softmax", logits)
    graph = tape.graph(
        helper.make_tensor_value_info(INPUT, precision, ["batch", problem.observations.size]),
        {"probabilities": (probabilities, ["batch", problem.cells.count])}
        | {name: (value, ["batch", problem.actions.size]) for name, value in further.items()},
    )
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", xp.OPSET)],
        producer_name="rllib-ntk",
        producer_version=__version__,
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in _metadata(policy).items()})
    return model


def _traced(policy: Policy) -> onnx.ModelProto:
    """The encoder and the layers, which may be the user's own."""
    example = torch.zeros(2, policy.problem.observations.size, dtype=torch.float64)
    example += torch.tensor(policy.problem.observations.low).nan_to_num(neginf=0)
    file: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # they recommend an exporter that needs more packages
            torch.onnx.export(
                policy.network,
                (example,),
                file,
                input_names=["flat"],
                dynamic_axes={"flat": {0: "batch"}},
                opset_version=xp.OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        raise InputError(
            f"algorithm.network: torch cannot export {policy.architecture.network} ({error}). "
            "Build it from layers that ONNX has."
        ) from error
    return onnx.load_from_string(file.getvalue())


def _metadata(policy: Policy) -> dict[str, Any]:
    problem, actions = policy.problem, policy.problem.actions
    metadata = {
        "format": FORMAT,
        "features": problem.observations.names,
        "actions": [actions.label(i) for i in range(actions.size)],
        "guard": [condition.name for condition in problem.conditions if policy.guarded],
    }
    if not actions.continuous:
        return metadata | {"first_action": actions.start}
    return metadata | {
        "action_bounds": {"low": _with_nulls(actions.low), "high": _with_nulls(actions.high)},
        "cells": {"low": _with_nulls(problem.cells.low), "high": _with_nulls(problem.cells.high)},
    }


def _with_nulls(ends: np.ndarray) -> list[Any]:
    """JSON has no infinity."""
    return np.where(np.isfinite(ends), ends, np.array(None)).tolist()
