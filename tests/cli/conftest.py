import shlex

import pytest

from paribus.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in a temporary directory, check its exit code, and return its output."""
    monkeypatch.chdir(tmp_path)

    def run_line(line, exit_code=0):
        actual_code = main(shlex.split(line))
        output = capsys.readouterr()
        assert actual_code == exit_code, output.err
        return output

    return run_line
