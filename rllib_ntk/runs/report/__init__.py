"""One offline HTML page for a run, several runs or a sweep."""

from rllib_ntk.runs.report.page import write_report

__all__ = ["write_report"]
