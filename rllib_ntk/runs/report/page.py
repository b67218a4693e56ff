"""Gather what the page shows, and fill in its template."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from rllib_ntk import __version__
from rllib_ntk.errors import InputError
from rllib_ntk.evaluate.phrases import change_in_words
from rllib_ntk.policy.storage import POLICY_FILE, load_policy
from rllib_ntk.runs.report.charts import COLOURS, styled
from rllib_ntk.runs.report.curves import budget_charts, learning_charts
from rllib_ntk.runs.report.prices import Ranking, rankings
from rllib_ntk.runs.report.records import SWEEP, Group, Record, grouped, runs_in
from rllib_ntk.runs.report.slices import Slice, policy_slice
from rllib_ntk.storage.folder import RunFolder
from rllib_ntk.storage.migration import migrated

REPORT = "report.html"
MAX_RUNS = 2000
MAX_DETAILS = 3  # groups whose first run gets a slice and prices


@dataclass
class Detail:
    """What the report shows of one run alone."""

    record: Record
    slice: Slice | None
    rankings: list[Ranking]


def write_report(
    folders: Sequence[str | PathLike[str]] | str | PathLike[str], allow_code: bool = False
) -> Path:
    """Write report.html into the first of `folders`, each a run or a sweep.

    It runs no code from them. A policy made of Python functions is drawn only with `allow_code`.
    """
    given = [folders] if isinstance(folders, str | PathLike) else folders
    paths = [RunFolder(folder).path for folder in given]
    if not paths:
        raise InputError("report: give at least one run folder or sweep folder.")
    found = [runs_in(path) for path in paths]
    runs = list(dict.fromkeys(run for own, _ in found for run in own))
    if len(runs) > MAX_RUNS:
        raise InputError(f"report: there are {len(runs):,} runs, and a page holds {MAX_RUNS:,}. Give fewer.")
    root = os.path.commonpath([run.parent for run in runs])
    records = [Record(run, os.path.relpath(run, root)) for run in runs]
    title = paths[0].name if len(paths) == 1 else f"{len(records)} runs"
    setbacks = {name: problem for _, own in found for name, problem in own.items()}
    html = _render(records, allow_code, title=title, sweep=(paths[0] / SWEEP).exists(), setbacks=setbacks)
    try:
        RunFolder(paths[0]).write(REPORT, html.encode())
    except OSError as error:
        raise InputError(
            f"{paths[0] / REPORT} cannot be written ({error.strerror}). Copy the folder."
        ) from None
    return paths[0] / REPORT


def _render(records: list[Record], allow_code: bool, **heading: Any) -> str:
    groups = grouped(records)
    drawn = groups[: len(COLOURS)]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = _figure
    templates.filters["in_words"] = change_in_words
    with styled():
        return templates.get_template("page.html.j2").render(
            heading,
            version=__version__,
            records=records,
            groups=groups,
            colours=COLOURS,
            learning=learning_charts(drawn),
            budgets=list(budget_charts(drawn)),
            details=[_detail(group, allow_code) for group in groups[:MAX_DETAILS]],
        )


def _detail(group: Group, allow_code: bool) -> Detail:
    record = group.runs[0]
    if record.policy_is_code and not allow_code:
        return Detail(record, None, rankings(record, None, {}))
    policy = record.folder.policy() if allow_code else load_policy(record.folder.require(POLICY_FILE))
    state = record.folder.last_checkpoint()
    learner = migrated(state, policy.problem)["learner"] if state else {}
    drawing = policy_slice(policy, learner.get("normaliser", {}))
    return Detail(record, drawing, rankings(record, policy, learner.get("enforcer", {})))


def _figure(value: Any) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"
