"""The files of examples/: environments with no preset, and no hyperparameter changed."""

from functools import partial

from benchmarks.harness import ROOT, SEEDS, each, main, publish, read, spread, trained


def _summary(name: str, seed: int) -> dict:
    return read(trained(f"example-{name}", str(ROOT / "examples" / f"{name}.yaml"), seed) / "summary.json")


def examples() -> None:
    rows = []
    for file in sorted((ROOT / "examples").glob("*.yaml")):
        runs = each(partial(_summary, file.stem), SEEDS)
        budgets = [run["verdicts"][-1] for run in runs]
        rows.append(
            {
                "": f"`{file.name}`",
                "Return on fresh episodes": spread(run["judged"]["mean_return"] for run in runs),
                "Cost (limit 1)": spread((budget["mean"] for budget in budgets), 2),
                "Budget shown met": f"{sum(budget['ok'] for budget in budgets)} of {len(runs)}",
            }
        )
    publish("examples", rows)


if __name__ == "__main__":
    main(__doc__, examples)
