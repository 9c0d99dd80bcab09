import pytest
from click.testing import CliRunner

from bfcl.cli import main


def test_no_summary_is_cut_off():
    assert "..." not in CliRunner().invoke(main, ["--help"]).output.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("words", "told"),
    [(["biuld"], "Did you mean `build`?"), (["build", "my.yaml"], "Name a config with -c my.yaml.")],
)
def test_a_slip_on_the_command_line_gets_its_mend(words, told):
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 2
    assert told in result.output
