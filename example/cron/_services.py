from collections.abc import Iterator

from newsroom.articles import Articles


def articles() -> Iterator[Articles]:
    """One transaction for each attempt: committed if the job succeeds, and rolled back if it raises."""
    store = Articles()
    try:
        with store.db:
            yield store
    finally:
        store.db.close()
