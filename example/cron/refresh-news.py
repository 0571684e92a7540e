from logging import Logger
from pathlib import Path

from newsroom.articles import Articles


def go(articles: Articles, log: Logger, source: str, limit: int = 10) -> int:
    titles = Path("feeds", f"{source}.txt").read_text().splitlines()[:limit]
    added = sum(articles.add(source, title) for title in titles)
    log.info("%d of %d stories from %s are new", added, len(titles), source)
    return added
