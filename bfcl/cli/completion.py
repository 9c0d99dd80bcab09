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
# So would the script that click has for zsh.
_ZSH = """
_bfcl() {
    local kind word about
    local -a described
    local offers="$(COMP_WORDS="${words[*]}" COMP_CWORD=$((CURRENT - 1)) _BFCL_COMPLETE=zsh_complete bfcl)"
    for kind word about in "${(@f)offers}"; do
        case $kind:$word:$about in
            dir:*) _path_files -/ ;;
            file:*) _path_files -f ;;
            plain:*[.=]:_) compadd -S '' -- "$word" ;;
            plain:*:_) compadd -- "$word" ;;
            plain:*) described+=("$word:$about") ;;
        esac
    done
    _describe bfcl described
}
compdef _bfcl bfcl
"""


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print a shell's completion script.

    It completes commands, options, targets and config keys. Put its line in your shell's start-up file:

    \b
    bash:  eval "$(bfcl completion bash)"
    zsh:   eval "$(bfcl completion zsh)"    (after compinit)
    fish:  bfcl completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    script = _ZSH if shell == "zsh" else completer(main, {}, "bfcl", "_BFCL_COMPLETE").source()
    out(script + _BASH_KEYS if shell == "bash" else script)
