"""The Lua scripts. Each file here is one transition, and `shared/` holds the functions that they have in common."""

import re
from functools import cache
from hashlib import sha1
from pathlib import Path

_FOLDER = Path(__file__).parent


@cache
def script(name: str) -> tuple[str, str]:
    """Its digest and source: the shared definitions that it needs, its file as a function's body, and a flush.

    Redis runs every definition afresh on each call, and all of them together cost more than most transitions do.
    """
    source = f"local function main()\n{(_FOLDER / f'{name}.lua').read_text()}\nend\nreturn flush(main())"
    needed = _words(source)
    for names, definition in reversed(_shared()):
        if names & needed:
            source, needed = f"{definition}\n{source}", needed | _words(definition)
    return sha1(source.encode(), usedforsecurity=False).hexdigest(), source


@cache
def _shared() -> list[tuple[set[str], str]]:
    """Each top-level `local`, with the names that it defines. One may only use those before it."""
    text = "\n".join(path.read_text() for path in sorted(_FOLDER.glob("shared/*.lua")))
    definitions = re.findall(r"^local .*?(?=^local |\Z)", re.sub(r"(?m)^--.*", "", text), re.MULTILINE | re.DOTALL)
    return [(_words(re.split(r"[=(\n]", each)[0]) - {"local", "function"}, each) for each in definitions]


def _words(source: str) -> set[str]:
    """Without comments, strings and fields."""
    return set(re.findall(r"\w+", re.sub(r"--.*|'[^'\n]*'|(?<=\w)\.\w+", "", source)))
