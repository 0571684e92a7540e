import time

from newsroom.articles import VAR


def go(days: float = 7) -> None:
    stale = [path for path in VAR.glob("*.txt") if path.stat().st_mtime < time.time() - days * 86400]
    for path in stale:
        path.unlink()
    print(f"Removed {len(stale)} stale files")
