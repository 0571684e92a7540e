from django.contrib.auth.models import User


def go() -> None:
    print(f"Active members: {User.objects.filter(is_active=True).count()}")
