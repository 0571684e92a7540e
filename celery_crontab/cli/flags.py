"""Flags that may stand before or after a command's name."""

import click


class Flag:
    """`option` adds it to a command. It is true if it was given in either place."""

    def __init__(self, name: str, help: str) -> None:
        self._key = f"celery_crontab {name}"
        self.option = click.option(name, is_flag=True, expose_value=False, callback=self._note, help=help)

    def _note(self, context: click.Context, _: click.Parameter, given: bool) -> None:
        if given:
            context.meta[self._key] = True

    def __bool__(self) -> bool:
        return self._key in click.get_current_context().meta


as_json = Flag("--json", "Print JSON.")
with_flower = Flag("--flower", "With --watch or run, serve Flower and its Crontab page on this machine.")
