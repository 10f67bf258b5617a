"""Running the command line inside the test's own process."""

from click.testing import CliRunner

from cenote.cli.app import app


def invoke(*arguments):
    """An exception that would reach the user as a traceback fails the test."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
