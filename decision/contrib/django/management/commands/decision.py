"""`manage.py decision`."""

from argparse import REMAINDER, ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from decision.cli.main import USER_MISTAKE, main
from decision.contrib.django.settings import project_settings
from decision.core.errors import ConfigError


class Command(BaseCommand):  # type: ignore[misc]
    help = "Runs a `decision` command, such as report or doctor, with this project's settings."
    requires_system_checks = ()  # They import the project, whose fault must not stop a `kill`.

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER, metavar="COMMAND ...")

    def handle(self, *args: str, **_: Any) -> None:
        try:
            settings = project_settings()
        except ConfigError as error:
            raise CommandError(error, returncode=USER_MISTAKE) from None
        try:
            main(args, "manage.py decision", obj=settings)
        except SystemExit as end:
            if end.code:  # Success must not end a caller of `call_command`.
                raise
