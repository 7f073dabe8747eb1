"""What only a real process shows: pipes, locales and signals."""

import os
import signal
import subprocess
import sys

import pytest

PARIBUS = [sys.executable, "-m", "paribus"]


def test_a_closed_pipe_is_no_error():
    read_end, write_end = os.pipe()
    os.close(read_end)
    line = ["augment", "lwage ~ union", "--example", "wage_panel"]
    process = subprocess.run([*PARIBUS, *line], stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (0, b"")


def test_a_terminal_without_unicode_gets_ascii_replacements(tmp_path):
    (tmp_path / "data.csv").write_text("y,área²\n1,1\n3,2\n4,4\n", encoding="utf-8")
    line = ["regress", "y ~ .", tmp_path / "data.csv"]
    process = subprocess.run([*PARIBUS, *line], capture_output=True, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert b"area2" in process.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupt_exits_130_and_writes_nothing(tmp_path):
    script = (
        "import sys; from paribus.cli import main; import paribus.api.estimators; print(flush=True); sys.exit(main())"
    )
    line = ["bootstrap", "lwage ~ union | year", "--example", "wage_panel", "--draws", "2000000", "--output", "out.csv"]
    with subprocess.Popen([sys.executable, "-c", script, *line], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert not list(tmp_path.iterdir())
