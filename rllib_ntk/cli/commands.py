"""The commands and their options. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rllib_ntk import __version__
from rllib_ntk.cli import printing
from rllib_ntk.errors import InputError, explanation
from rllib_ntk.storage.locations import redacted

NOT_MET, BAD_INPUT, SIGNALLED = 1, 2, 128
_ABOUT_AN_ENTRY = re.compile(r"constraints:|budget '|algorithm(\.\w+)+:")  # mistakes that only training finds

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[str, Argument(metavar="FILE_OR_PRESET", help="An experiment file, or a preset's name.")]
Run = Annotated[str, Argument(metavar="RUN", help="A folder that `train` wrote.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="a.b=v", help="Change an entry of the file. Repeatable.")
]
Out = Annotated[str | None, Option(metavar="DIR", help="Where to write. By default runs/NAME.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="A Ray cluster to join.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]


def main() -> None:
    """The `rllib-ntk` program."""
    if "--json" in sys.argv:  # a simulator may write to descriptor 1 from C, so the JSON gets one of its own
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="rllib-ntk")


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a command whose user's mistakes end in a message, and no traceback."""

    @wraps(function)
    def explained(**options: object) -> None:
        try:
            function(**options)
        except Exception as error:
            if (message := explanation(error)) is None:
                raise
            printing.say(f"Error: {message}", "red")
            raise typer.Exit(BAD_INPUT) from None

    return app.command()(explained)


@contextmanager
def _importing() -> Iterator[None]:
    """Torch and Ray make a million objects that live for ever. Searching them for garbage takes most of a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or a file that an environment's class holds would never be flushed


def _print_version(wanted: bool) -> None:
    if wanted:
        printing.show(f"rllib-ntk {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tell an agent what you already know, and it obeys while it learns the rest."""


@command
def train(
    file: File,
    out: Out = None,
    seed: Annotated[int | None, Option(help="Replaces the file's seed.")] = None,
    overrides: Set = None,
    resume: Resume = False,
    start_from: Annotated[
        str | None, Option("--from", metavar="RUN_OR_ONNX", help="Start from this trained policy.")
    ] = None,
    address: Address = None,
    dashboard: Annotated[bool, Option("--dashboard", help="Start Ray's dashboard too.")] = False,
) -> None:
    """Train, and end with a verdict on each constraint and budget."""
    from rllib_ntk.cli.planning import plan
    from rllib_ntk.cli.progress_bar import ProgressBar

    changes = [*(overrides or ()), *([] if seed is None else [f"seed={seed}"])]
    changes += (
        [f"start_from={json.dumps(os.path.abspath(os.path.expanduser(start_from)))}"] if start_from else []
    )
    with _importing():
        experiment, folder = plan(file, out, changes, resume, printing.say)
        printing.say(f"Training into {redacted(folder)}")
        from rllib_ntk.rllib import training

    with ProgressBar(experiment.stop) as bar:
        try:
            summary = training.train(
                experiment, folder, resume, address, dashboard, bar.update, bar.say, bar.phase
            )
        except InputError as error:
            raise (experiment.located(error) if _ABOUT_AN_ENTRY.match(str(error)) else error) from None
    if "interrupted" in summary:
        raise typer.Exit(SIGNALLED + summary["interrupted"])
    printing.trained(summary, redacted(folder))


@command
def check(file: File, overrides: Set = None, as_json: Json = False) -> None:
    """Say each constraint back in words, how often it fires, and what conflicts."""
    from rllib_ntk.experiment.loading import load_experiment
    from rllib_ntk.runs.check import check

    with redirect_stdout(sys.stderr):
        found = check(load_experiment(file, overrides or ()))
    (printing.as_json if as_json else printing.checked)(found)


@command
def evaluate(
    run: Run,
    episodes: Annotated[
        int | None, Option(help="By default 100, and more while a budget is undecided.")
    ] = None,
    no_guard: Annotated[bool, Option("--no-guard", help="Play the network alone.")] = False,
    deterministic: Annotated[
        bool, Option("--deterministic", help="Play the action that `export` gives.")
    ] = False,
    as_json: Json = False,
    seed: Annotated[int, Option(help="Chooses the episodes.")] = 0,
    video: Annotated[bool, Option("--video", help="Also film the worst episode and a typical one.")] = False,
    runners: Annotated[int, Option(min=0, max=10_000, help="Play on this many remote runners.")] = 0,
    address: Address = None,
) -> None:
    """Play fresh episodes: the return, each constraint, and budgets with confidence bounds."""
    with _importing():
        from rllib_ntk.runs.evaluation import evaluate_run

        if runners:
            from rllib_ntk.rllib.evaluating import remote_player

    if address and not runners:
        raise InputError("--address: say how many of the cluster's CPUs to play on, with --runners.")
    if video and runners:
        raise InputError("--video: it films episodes that were played in this process. Leave out --runners.")
    guard = False if no_guard else None
    with redirect_stdout(sys.stderr):
        with remote_player(run, runners, address) if runners else nullcontext() as player:
            result = evaluate_run(run, episodes, guard, seed, deterministic, player)
        if video:
            from rllib_ntk.runs.video import record

            result["videos"] = [
                str(path) for path in record(run, result["episodes"], guard, seed, deterministic)
            ]
    (printing.as_json if as_json else printing.evaluated)(result)
    raise typer.Exit(0 if result["met"] else NOT_MET)


@command
def verify(
    run: Run, seconds: Annotated[float, Option(help="How long it may take.")] = 60, as_json: Json = False
) -> None:
    """Prove or refute each region and rule, for the network alone and with its guard."""
    with _importing():
        from rllib_ntk.runs.verify import verify_run

    with redirect_stdout(sys.stderr):
        results = verify_run(run, seconds)
    (printing.as_json if as_json else printing.verified)(results)
    raise typer.Exit(0 if results and all(result["ok"] for result in results) else NOT_MET)


@command
def report(runs: Annotated[list[str], Argument(metavar="RUN...", help="Run folders, or a sweep's.")]) -> None:
    """Write one self-contained report.html into the first folder."""
    with _importing():
        from rllib_ntk.runs.report import write_report

    printing.show(f"Wrote {write_report(runs, allow_code=True)}")


@command
def export(
    run: Run,
    out: Annotated[str, Option(metavar="FILE.onnx", help="The file to write.")],
    force: Annotated[bool, Option("--force", help="Even if it is unjudged, or breaks something.")] = False,
    sample: Annotated[bool, Option("--sample", help="Let `action` be a fresh draw on each call.")] = False,
) -> None:
    """Write the policy, guard included, as an ONNX model."""
    with _importing():
        from rllib_ntk.runs.export import export_onnx, is_unjudged_when_deterministic

    printing.show(f"Wrote {export_onnx(run, out, force, sample)}")
    if not sample and is_unjudged_when_deterministic(run):
        printing.say(
            "Its `action` is deterministic, and the budgets were judged on sampled actions. Judge it with "
            "`evaluate --deterministic` and export again, or export with --sample.",
            "yellow",
        )


@command
def tune(
    file: Annotated[str, Argument(metavar="FILE", help="A sweep file.")],
    out: Out = None,
    resume: Resume = False,
    address: Address = None,
) -> None:
    """Run a sweep on Ray Tune, and rank its settings."""
    from rllib_ntk.experiment.sweep import load_sweep

    load_sweep(file)  # a mistake is refused before the seconds that importing Ray takes
    with _importing():
        from rllib_ntk.rllib.tuning import run_sweep

    printing.ranked(run_sweep(file, out, resume, address, printing.say))


@command
def init(
    env: Annotated[
        str, Argument(metavar="ENV", help='A Gymnasium id, "module:callable" or "file.py:callable".')
    ],
    out: Annotated[
        str | None, Option(metavar="FILE", help="By default named after ENV; - only prints.")
    ] = None,
) -> None:
    """Write and print a commented experiment file, with the environment's features and actions."""
    from rllib_ntk.experiment.template import template

    source, _, name = env.rpartition(":")
    path = Path(out or re.sub(r"\W+", "-", name).lower() + ".yaml").expanduser()
    if source.endswith(".py") and not os.path.isabs(source):  # the file finds its code from its own folder
        env = f"{os.path.relpath(os.path.expanduser(source), path.parent)}:{name}"
    with redirect_stdout(sys.stderr):
        text = template(env, folder=path.parent)
    if out != "-":
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise InputError(
                f"{path} cannot be written ({error.strerror}). Choose another with --out."
            ) from None
    sys.stdout.write(text)
    if out != "-":
        printing.say(f"Wrote {path}. Edit it, then run `rllib-ntk check` and `rllib-ntk train` on it.")


@command
def presets(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The preset to print.")] = None,
) -> None:
    """List the experiments that ship with the package, or print one."""
    from rllib_ntk.experiment import catalogue

    if name:
        sys.stdout.write(catalogue.preset_text(name))
        return
    width = max(map(len, catalogue.preset_names()))
    for preset, comment in catalogue.presets().items():
        printing.show(f"{preset:{width}}  {comment}")
