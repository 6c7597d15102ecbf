"""A pytest plugin, `-p no_skips`, that fails the run if anything was skipped."""

import pytest

skipped = []


def pytest_addoption(parser):
    parser.addoption("--may-skip", metavar="TEXT", help="allow skips whose reason has this text")


def pytest_runtest_logreport(report):
    if report.skipped:
        skipped.append(report)


pytest_collectreport = pytest_runtest_logreport


def forbidden(config):
    allowed = config.option.may_skip
    return [report for report in skipped if not (allowed and allowed in str(report.longrepr))]


def pytest_terminal_summary(terminalreporter, config):
    for report in forbidden(config):
        terminalreporter.write_line(f"FAILED by skipping: {report.nodeid} {report.longrepr}")


def pytest_sessionfinish(session):
    if forbidden(session.config) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
