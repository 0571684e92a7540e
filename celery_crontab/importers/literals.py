"""A task and its arguments, as the command of a line."""

import json
import keyword
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from celery_crontab.importers.draft import Inexpressible

# A line is cut by the shell's rules of quoting, under which these mean something even inside double quotes.
_SHELL_MARK = re.compile(r"`|\$(?=[({])|(?<=\\)%|\ufffd")


def task_command(task: str, args: Sequence[Any], kwargs: Mapping[str, Any], through_json: bool) -> str:
    """`through_json` makes the changes that a JSON message did: tuples become lists, and keys strings."""
    if not isinstance(task, str) or not re.fullmatch(r"[^\s('\"`\\]+", task):
        raise Inexpressible("its task has no name that a line can hold")
    if not isinstance(args, list | tuple) or not isinstance(kwargs, dict):
        raise Inexpressible("its args aren't a list, or its kwargs aren't a dict")
    for name in kwargs:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            raise Inexpressible(f"{name!r} can't be written as a keyword argument")
    text = _arguments(args, kwargs)
    if through_json:
        text = _arguments(*json.loads(json.dumps([args, kwargs], skipkeys=True)))
    return f"task:{task}({text})" if text else f"task:{task}"


def _arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    return ", ".join([*map(_literal, args), *(f"{name}={_literal(value)}" for name, value in kwargs.items())])


def _literal(value: Any) -> str:
    kind = type(value)
    if kind is str:
        escaped = "".join('\\"' if letter == '"' else repr(letter)[1:-1] for letter in value)
        return '"' + _SHELL_MARK.sub(lambda mark: f"\\u{ord(mark[0]):04x}", escaped) + '"'
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return repr(value)
    if kind is dict:
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if kind is list:
        return f"[{', '.join(map(_literal, value))}]"
    if kind is tuple:
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    raise Inexpressible(f"an argument of type {kind.__name__} can't be written as a literal")
