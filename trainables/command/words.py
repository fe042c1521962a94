"""Splits a command into its words, and refuses what only a shell could carry out."""

import re
import shlex

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
#: YAML folds the lines of a plain text into one, which leaves such a backslash between two spaces.
_CONTINUATION = re.compile(rf"(?<=\s)\\(?:\s|$)|\\\n|({_QUOTED})", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_EXPANSION = r"\$(?!\{\{)(?:\w+|\{\w*\}?|\(|@)|`"
_IN_A_SCRIPT = "Put it in a shell script, and name that in the command."
#: Each sign, with what it does in a shell and what to write here.
_SHELL_SYNTAX = {
    r"\$\{?CATSWEEP_METRICS\}?": ("is a variable", "Write {CATSWEEP_METRICS}."),
    _EXPANSION: ("is replaced by a value", "Write out the value, or a placeholder such as {lr} with no $."),
    r"&&|\|\||;": ("joins two commands", _IN_A_SCRIPT),
    r"\|": ("is a pipe", _IN_A_SCRIPT),
    r"[0-9&]?>+|<": ("is a redirection", "Leave it out, since what the program prints goes to the log."),
    r"&": ("starts a program in the background", "Leave it out."),
    r"\*": ("matches files", "Name each file."),
    r"(?<!\S)#": ("starts a comment", "Put the comment above the key."),
}


def split(text: str) -> list[str]:
    """Returns the words, with quotes read as a shell reads them. A ValueError says what is wrong."""
    text = _CONTINUATION.sub(lambda found: found[1] or "", text)
    try:
        words = shlex.split(text)
    except ValueError:
        raise ValueError("a quote is never closed. Close it, or write the command as a list of words.") from None
    if not words:
        raise ValueError("name a program, as in python train.py --lr {lr}")
    bare = re.sub(_QUOTED, _left_to_the_shell, text, flags=re.DOTALL)
    for pattern, (meaning, advice) in _SHELL_SYNTAX.items():
        if found := re.search(pattern, bare):
            raise ValueError(
                f"`{found[0]}` {meaning} in a shell, but the command runs without one. {advice} "
                "To pass it to the program as text, put that word in single quotes."
            )
    if _ASSIGNMENT.match(words[0]):
        raise ValueError(
            f"`{words[0]}` sets a variable in a shell, but the command runs without one. Write env {words[0]} ..."
        )
    return words


def _left_to_the_shell(quoted: re.Match[str]) -> str:
    """Returns what a shell would still act on in a quoted text, which is an expansion in double quotes."""
    inside = re.sub(r"\\.", "", quoted[0]) if quoted[0].startswith('"') else ""
    return f"_{' '.join(re.findall(_EXPANSION, inside))}\0"


def program_index(words: list[str]) -> int:
    """Returns the place of the word that names the program, after any `env NAME=VALUE`."""
    if words[0] != "env":
        return 0
    index = next((i for i, word in enumerate(words) if i and not _ASSIGNMENT.match(word)), 0)
    return 0 if words[index].startswith("-") else index
