import shlex

import pytest

from hsqtool.cli._app import build


@pytest.fixture
def hsq(capfd):
    """Run a command in this process, which spares matplotlib's start-up; return what it printed."""

    def run(line, status=0):
        words = shlex.split(line)
        with pytest.raises(SystemExit) as ended:
            build(words[:1])(words)
        printed = capfd.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run
