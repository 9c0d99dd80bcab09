"""`bfcl completion`."""

import click
from click.shell_completion import get_completion_class

from bfcl.cli import main
from bfcl.cli._terminal import out

# A word that ends in `.` or `=` goes on, so no space may follow it.
_BASH_KEYS = """
_bfcl_keys() {
    _bfcl_completion "$@"
    [[ ${COMPREPLY[0]} != *[.=] ]] || compopt -o nospace
}
complete -o nosort -F _bfcl_keys bfcl
"""


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print a script that completes commands, options, targets and config keys.

    \b
    bash, zsh:  eval "$(bfcl completion bash)"
    fish:       bfcl completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    out(completer(main, {}, "bfcl", "_BFCL_COMPLETE").source() + (_BASH_KEYS if shell == "bash" else ""))
