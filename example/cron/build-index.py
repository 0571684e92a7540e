"""A plain script: it has no go(), so it runs in a process of its own."""

import sys

from newsroom.articles import VAR, Articles

words = sorted({word.lower() for title in Articles().titles() for word in title.split()})
(VAR / "index.txt").write_text("\n".join(words))
if "--quiet" not in sys.argv:
    print(*words)
print(f"Indexed {len(words)} words")
