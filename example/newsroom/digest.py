import os

from newsroom.articles import Articles


class Digest:
    def send(self, to: str) -> None:
        print(f"To: {to}\nSubject: The {os.environ.get('EDITION', 'daily')} digest\n")
        for title in Articles().titles()[:3]:
            print(f"* {title}")
