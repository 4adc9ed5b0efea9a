# shellcheck shell=bash
# Bash completion for gpuwire. It asks the program's own help for the commands and their options.

_gpuwire_offer_words() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_gpuwire_offer_paths() {
    compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen "$1" -- "$2")
}

# The verb, and then the sets of the daemon in the usual runtime directory.
_gpuwire_offer_set_operands() {
    if ((COMP_CWORD == 2)); then
        _gpuwire_offer_words "add remove list" "$2"
    elif ((COMP_CWORD == 3)); then
        _gpuwire_offer_words "$("$1" stats 2>/dev/null | sed -nE 's/^set ([A-Za-z0-9_-]+): .*/\1/p')" "$2"
    fi
}

_gpuwire() {
    local program=${1/#\~/$HOME} word=$2 previous=$3 help value
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        help=$("$program" --help 2>/dev/null)
        _gpuwire_offer_words "$(sed -nE 's/^  ([a-z-]+).*/\1/p' <<<"$help") --help --version" "$word"
        return
    fi

    # Bash breaks --option=value into three words.
    if [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi
    previous=${previous/#-w/--write}
    word=${word#=}
    help=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null)
    if [[ $previous =~ ^--[a-z-]+$ ]]; then
        value=$(sed -nE "s/^  $previous ([^ ]+).*/\1/p" <<<"$help")
    fi
    case ${value:-} in
    FILE) _gpuwire_offer_paths -f "$word" ;;
    DIR) _gpuwire_offer_paths -d "$word" ;;
    D) _gpuwire_offer_words "auto cpu gpu" "$word" ;;
    *\|*) _gpuwire_offer_words "${value//|/ }" "$word" ;;
    '')
        if [[ $word != -* && ${COMP_WORDS[1]} == set ]]; then
            _gpuwire_offer_set_operands "$program" "$word"
        elif [[ $word != -* && ${help%%$'\n'*} =~ SPEC|FILE ]]; then
            _gpuwire_offer_paths -f "$word"
        else
            _gpuwire_offer_words "$(sed -nE 's/^  (--[a-z-]+).*/\1/p' <<<"$help") --help" "$word"
        fi
        ;;
    esac
}

complete -F _gpuwire gpuwire
