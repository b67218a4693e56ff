"""The ONNX model: the traced network, then the action distribution and the guard, and the names as metadata."""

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
from rllib_ntk.evaluate.verdicts import Word
from rllib_ntk.policy.heads import Product
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import POLICY_FILE
from rllib_ntk.runs.export import arrays as xp
from rllib_ntk.runs.export.acting import acted
from rllib_ntk.runs.export.arrays import Tape, Value
from rllib_ntk.storage.evidence import evaluation_name, evidence, stored_results
from rllib_ntk.storage.folder import RunFolder

FORMAT = 2
INPUT = "observations"


def export_onnx(
    folder: str | PathLike[str], out: str | PathLike[str], force: bool = False, sample: bool = False
) -> Path:
    """Write the policy of a run folder to the file `out`. Unless `force`, it must be judged to meet all.

    Its `action` is the deterministic one, or with `sample` a fresh draw on each call.
    """
    run, path = RunFolder(folder), Path(out).expanduser()
    if path.is_file() and path.suffix.lower() != ".onnx":
        raise InputError(
            f"--out: {path} exists and is no .onnx file, so it is not overwritten. Give another name."
        )
    model = to_onnx(run.policy(), sample, evidence(run))
    if not force and (objection := _objection(run, sample)):
        raise InputError(f"{run.name}: {objection} To export it anyway, add --force (in Python, force=True).")
    try:
        RunFolder(path.parent).write(path.name, model.SerializeToString())
    except OSError as error:
        raise InputError(f"--out: {path} cannot be written ({error.strerror}). Choose another.") from None
    return path


def is_unjudged_when_deterministic(folder: str | PathLike[str]) -> bool:
    """Whether the run has budgets, and no evaluation of its deterministic action shows them met."""
    run = RunFolder(folder)
    return bool(run.experiment().budgets) and not stored_results(run).get(
        evaluation_name(True, True), {}
    ).get("met")


def _objection(run: RunFolder, sample: bool) -> str | None:
    """An `evaluate` of the same way of acting that found something broken counts too."""
    summary = run.summary()
    if not summary["finished"]:
        return "its policy has not been judged, as the run is unfinished. Finish it with `train --resume`."
    if not run.verdicts_are_current():
        return f"its {POLICY_FILE} is not the one that was judged."
    failed = [entry for entry in summary["verdicts"] if not entry["ok"]]
    later = stored_results(run).get(evaluation_name(not sample, True), {}).get("verdicts", ())
    failed += [
        entry for entry in later if entry["verdict"] in (Word.NOT_MET, Word.YIELDS) and not entry["ok"]
    ]
    names = dict.fromkeys(f"{entry['name']} ({entry['verdict']})" for entry in failed)
    how = "its deterministic action" if later and not sample else "its policy"
    return f"{how} is not shown to keep to {', '.join(names)}." if failed else None


def to_onnx(policy: Policy, sample: bool = False, further: dict[str, Any] | None = None) -> onnx.ModelProto:
    """The manual's page on deploying lists the inputs and outputs. `further` is metadata."""
    problem, actions, layout, tape = (
        policy.problem,
        policy.problem.actions,
        policy.problem.observations,
        Tape(),
    )
    inputs: list[Any] = []

    def given(name: str, dtype: Any, width: int) -> Value:
        inputs.append(helper.make_tensor_value_info(name, _type(dtype), ["batch", width]))
        return Value(tape, name, _type(dtype))

    flat = given(INPUT, layout.raw.dtype, layout.raw.size).to(xp.float64)
    masks = given("mask", bool, problem.mask.given) if problem.mask and problem.mask.given else None
    if problem.monitors:
        flat = xp.hstack([flat, given("memory", np.float64, len(problem.monitors))])
    outputs = tape.include(_traced(policy), flat, xp.float32).to(xp.float64)
    probabilities, action = acted(policy, outputs, flat, masks, sample)
    results: dict[str, Any] = {"probabilities": (probabilities, xp.float32, ["batch", problem.cells.count])}
    if (
        isinstance(policy.head, Product)
        and actions.continuous
        and not (policy.guarded and (problem.conditions or problem.requirements))
    ):
        mean, std = policy.head.mean_and_std(outputs)
        results["mean"] = mean, xp.float32, ["batch", actions.parts]
        results["std"] = xp.full_like(mean, 1) * std, xp.float32, ["batch", actions.parts]
    kind = np.int64 if actions.whole.all() else np.float64 if "d" in actions.types else np.float32
    results["action"] = (
        (action[:, 0], _type(kind), ["batch"])
        if actions.single
        else (action, _type(kind), ["batch", actions.parts])
    )
    if problem.monitors:
        results["next_memory"] = (
            problem.remembered(flat, action, xp),
            xp.float64,
            ["batch", len(problem.monitors)],
        )
    graph, metadata = (
        tape.graph(inputs, results),
        _metadata(policy) | {"deterministic": not sample} | (further or {}),
    )
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", xp.OPSET)],
        producer_name="rllib-ntk",
        producer_version=__version__,
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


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
        "features": problem.observations.raw.names,
        "actions": [actions.label(i) for i in range(actions.size if actions.single else actions.parts)],
        "guard": [each.name for each in problem.conditions if policy.guarded]
        + problem.requirements.names * policy.guarded,
    }
    if problem.monitors:
        metadata |= {"memory": problem.monitors.names, "first_memory": problem.monitors.first.tolist()}
    if actions.single:
        return metadata | {"first_action": actions.start}
    return metadata | {
        "action_bounds": {"low": _with_nulls(actions.low), "high": _with_nulls(actions.high)},
        "cells": {"low": _with_nulls(problem.cells.low), "high": _with_nulls(problem.cells.high)},
    }


def _with_nulls(ends: np.ndarray) -> list[Any]:
    """JSON has no infinity."""
    return np.where(np.isfinite(ends), ends, np.array(None)).tolist()
