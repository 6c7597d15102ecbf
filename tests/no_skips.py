"""A pytest plugin, `-p no_skips`, that fails the run if anything was skipped."""

import pytest

skipped = []


def pytest_collectreport(report):
    if report.skipped:
        skipped.append(report)


def pytest_runtest_logreport(report):
    if report.skipped:
        skipped.append(report)


def pytest_terminal_summary(terminalreporter):
    for report in skipped:
        terminalreporter.write_line(f"FAILED by skipping: {report.nodeid}", red=True)


def pytest_sessionfinish(session):
    if skipped and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
