import sqlite3
from pathlib import Path

VAR = Path(__file__).parent.parent / "var"


class Articles:
    """The stories that have been imported, in SQLite."""

    def __init__(self, path: Path | str | None = None) -> None:
        VAR.mkdir(exist_ok=True)
        self.db = sqlite3.connect(path or VAR / "articles.db")
        self.db.execute("CREATE TABLE IF NOT EXISTS article (source TEXT, title TEXT UNIQUE)")

    def add(self, source: str, title: str) -> bool:
        return self.db.execute("INSERT OR IGNORE INTO article VALUES (?, ?)", (source, title)).rowcount == 1

    def titles(self) -> list[str]:
        return [title for (title,) in self.db.execute("SELECT title FROM article ORDER BY rowid DESC")]

    def keep_newest(self, count: int) -> int:
        newest = "SELECT rowid FROM article ORDER BY rowid DESC LIMIT ?"
        return self.db.execute(f"DELETE FROM article WHERE rowid NOT IN ({newest})", (count,)).rowcount
