"""What a shell command takes for granted under cron, and can't on a worker."""

import re
from collections.abc import Iterator
from posixpath import basename

_WORD = re.compile(r"""[<>]+&?|[;&|()`]+|(?:[^\s;&|<>()`'"]|'[^']*'|"[^"]*")+""")
_HOME = re.compile(r"(?:^|[\s=:<>])~|\$\{?HOME\b")
_FILE_NAME = re.compile(
    r"[\w.][\w.*-]*(?:/[\w.*-]*)+|[\w.*-]+\.(?:sh|py|php|js|pl|rb|log|txt|csv|sql|json|ya?ml|conf)|\.\.?"
)
_LOCAL_FOLDER = re.compile(r"(?:^|=)(/(?!(?:usr/)?s?bin/|dev/(?:null|std|u?random|zero))[\w.-]+)(?:/|$)")
_LOOPBACK = re.compile(r"\blocalhost\b|\b127\.0\.0\.1\b|\[::1\]")
_HOST_TOOLS = re.compile(
    r"anacron|apt(-get)?|certbot|d[fu]|dnf|docker(-compose)?|flock|fstrim|journalctl|killall|logrotate|u?mount|pkill"
    r"|reboot|run-parts|service|shutdown|sudo?|su|supervisorctl|systemctl|yum"
)


def assumptions(command: str, starts_at_home: bool) -> Iterator[str]:
    """Only programs and top folders are named, since any argument might be a secret."""
    words = [word.strip("'\"") for word in _WORD.findall(command)]
    local = [match[1] for word in words if (match := _LOCAL_FOLDER.search(word))]
    local += [basename(word) for word in words if _HOST_TOOLS.fullmatch(basename(word))]
    local += _LOOPBACK.findall(command)
    if local:
        yield f"leans on one host ({', '.join(dict.fromkeys(local))}), but any worker may run it; queue= can pin it"
    if _HOME.search(command):
        yield "uses $HOME, which is now that of the worker's user"
    if starts_at_home and _uses_own_folder(words):
        yield "has a relative path: cron starts in $HOME, but a job starts in the project's folder"
    if "&" in words:
        yield "starts something in the background, which is now stopped when the command ends"


def _uses_own_folder(words: list[str]) -> bool:
    for before, word in zip(["", *words], words, strict=False):
        anchored = word.startswith(("/", "~", "$"))
        if before == "cd":
            return not anchored
        if not anchored and (before in (">", ">>", "<") or _FILE_NAME.fullmatch(word)):
            return True
    return False
