"""The command line, run in this process."""

from typer.testing import CliRunner

from rllib_ntk.cli import app


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def refusal(*arguments):
    result = run(*arguments, status=2)
    assert "Traceback" not in result.output
    return result.stderr
