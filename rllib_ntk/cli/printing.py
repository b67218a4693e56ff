"""Results as lines of text. They go to standard output, and remarks to standard error."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from rllib_ntk.evaluate.phrases import change_in_words, counted

MAX_FEATURES, MAX_RANKED, MAX_VERDICTS = 40, 20, 20
_ROLLOUTS = {"random": "A random policy", "shielded": "With the rules alone as its shield"}

type Figures = Mapping[str, Any]


def console(stderr: bool = False) -> Console:
    """Names and paths are the user's text: never markup, and never broken across lines."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show(text: str | Text, style: str | None = None) -> None:
    """Print to standard output."""
    console().print(text, style=style)


def say(text: str, style: str | None = None) -> None:
    """Print to standard error."""
    console(stderr=True).print(text, style=style)


def as_json(data: Any) -> None:
    """Print what `--json` asks for."""
    print(json.dumps(data, indent=2), flush=True)


def trained(summary: Figures, folder: str) -> None:
    """Print a finished run's summary."""
    line = f"Trained on {counted(summary['episodes'], 'episode')} and {counted(summary['env_steps'], 'step')}"
    line += f" in {summary['seconds']:.1f} s"
    if (
        summary["mean_return"] is not None and not summary["judged"]
    ):  # the saved policy is then the last one trained
        line += (
            f"; the mean return of the last {min(summary['episodes'], 100)} is {summary['mean_return']:.5g}"
        )
    show(f"{line}.")
    if summary["judged"]:
        show(f"Saved policy ({summary['policy']}), judged afresh: {_episodes(summary['judged'])}")
    if any("fired" in entry for entry in summary["verdicts"]):
        show(
            f"The guard acted on {summary['guard_rate']:.1%} of those steps. "
            f"Rules conflicted on {counted(summary['conflicts'], 'step')} of training."
        )
    if change := summary.get("change"):
        show(change_in_words(change))
    _verdicts(summary["verdicts"])
    if summary["verdicts"] or summary.get("remarks"):
        show(summary["conclusion"], None if summary["met"] else "bold red")
    show(f"The run is in {folder}")


def evaluated(result: Figures) -> None:
    """Print the result of `evaluate`."""
    show(("With the deterministic action: " if result["deterministic"] else "") + _episodes(result))
    if any("states" in entry for entry in result["verdicts"]):
        show(
            f"The guard acted on {result['guard_rate']:.1%} of steps."
            if result["guard"]
            else "The guard was off."
        )
    _verdicts(result["verdicts"], worst=True)
    for path in result.get("videos", ()):
        show(f"Wrote {path}")


def verified(results: Sequence[Figures]) -> None:
    """Print the results of `verify`."""
    _verdicts(results)
    if not results:
        show("Nothing was verified: there is no region or rule. `evaluate` judges everything else.")


def checked(found: Figures) -> None:
    """Print the findings of `check`."""
    features = found["features"]
    show(f"Features: {', '.join(features[:MAX_FEATURES])}{', ...' * (len(features) > MAX_FEATURES)}")
    for entry in found["entries"]:
        show(Text.assemble((entry["name"], "bold"), f" ({entry['kind']}): {entry['words']}"))
        if "firing_rate" in entry:
            show(f"  Fires on {entry['firing_rate'] * 100:.3g}% of {counted(found['states'], 'state')}.")
        if "breaking_rate" in entry:
            show(f"  A random action breaks it on {entry['breaking_rate'] * 100:.3g}% of steps.")
        if "mean_cost" in entry:
            who = "A shielded random policy" if "shielded" in found["rollouts"] else "A random policy"
            show(f"  {who} averages {entry['mean_cost']:.4g}, against a limit of {entry['limit']:g}.")
        for note in entry["notes"]:
            show(f"  ! {note['text']}", "yellow")
    for remark in found["remarks"]:
        show(f"! {remark}", "yellow")
    for name, figures in found["rollouts"].items():
        show(f"{_ROLLOUTS[name]}: {_episodes(figures)}")


def ranked(ranking: Sequence[Figures]) -> None:
    """Print a sweep's best settings."""
    for entry in ranking[:MAX_RANKED]:
        setting = ", ".join(f"{path}={json.dumps(value)}" for path, value in entry["parameters"].items())
        mean = "none" if entry["mean_return"] is None else f"{entry['mean_return']:.5g}"
        met = f"{entry['seeds_met']} of {counted(len(entry['seeds']), 'seed')} met everything"
        show(f"{entry['rank']:>3}. mean return {mean}, {met}: {setting or 'as in the file'}")
    if len(ranking) > MAX_RANKED:
        show(f"The other {len(ranking) - MAX_RANKED:,} are in sweep.json.")


def _episodes(figures: Figures) -> str:
    text = (
        f"{counted(figures['episodes'], 'episode')} of {figures['mean_length']:,.0f} steps on average, with a mean "
        f"return of {figures['mean_return']:.5g} (deviation {figures['std_return']:.3g}, "
        f"from {figures['min_return']:.5g} to {figures['max_return']:.5g})."
    )
    if figures["outcomes"]:
        text += f" Outcomes: {', '.join(f'{name} {count:,}' for name, count in figures['outcomes'].items())}."
    if figures["cut_episodes"]:
        text += (
            f" {figures['cut_episodes']:,} did not end in the steps allowed; what they had so far is counted."
        )
    return text


def _verdicts(verdicts: Sequence[Figures], worst: bool = False) -> None:
    """Of many, those that failed come first, and the rest are only counted."""
    shown = (
        verdicts
        if len(verdicts) <= MAX_VERDICTS
        else [each for each in verdicts if not each["ok"]][:MAX_VERDICTS]
    )
    for entry in shown:
        word = (entry["verdict"], "green" if entry["ok"] else "bold red")
        line = Text.assemble(
            f"  {entry['kind']} ", (entry["name"], "bold"), ": ", word, f". {entry['detail']}"
        )
        if entry.get("share_over"):
            episode = entry["worst_episode"]
            line.append(
                f" {entry['share_over']:.1%} of episodes were past the limit; the worst cost {episode['cost']:.4g}"
            )
            line.append("." if episode["seed"] is None else f", on seed {episode['seed']}.")
        misses = [figures["worst"] for figures in (entry, entry.get("box", {})) if figures.get("broken")]
        if worst and misses:
            miss = min(misses, key=lambda each: each["margin"])
            line.append(f" The network is worst, {-miss['margin']:.2g} short, at {miss['state']}.")
        show(line.append(f"\n    {entry['words']}", "dim") if "words" in entry else line)
    if folded := Counter(each["verdict"] for each in verdicts) - Counter(each["verdict"] for each in shown):
        counts = ", ".join(f"{count:,} {word}" for word, count in folded.most_common())
        show(f"  {'Besides' if shown else 'In all'}: {counts}. `report` lists each one.")
