from datetime import timedelta

from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandParser
from django.utils.timezone import now


class Command(BaseCommand):
    help = "Deactivate the members who haven't logged in for a while."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--days", type=int, required=True)

    def handle(self, days: int, **options: object) -> None:
        idle = User.objects.filter(is_active=True, is_staff=False, last_login__lt=now() - timedelta(days=days))
        self.stdout.write(f"Deactivated: {idle.update(is_active=False)}")
