"""`bfcl completion`."""

import click
from click.shell_completion import get_completion_class

from bfcl.cli import main
from bfcl.cli._terminal import out

# bash splits KEY=VALUE into three words, and would put a space after a key that goes on.
_BASH_KEYS = """
_bfcl_keys() {
    local COMP_WORDS COMP_CWORD
    read -ra COMP_WORDS <<< "${COMP_LINE:0:COMP_POINT}_"
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    COMP_WORDS[COMP_CWORD]=${COMP_WORDS[COMP_CWORD]%_}
    _bfcl_completion "$@"
    [[ ${COMPREPLY[0]} != *[.=] ]] || compopt -o nospace
    [[ ${COMP_WORDS[COMP_CWORD]} != *=* ]] || COMPREPLY=("${COMPREPLY[@]#*=}")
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
