from datetime import timedelta

from celery import shared_task
from django.contrib.auth.models import User
from django.core.mail import send_mail
from django.utils.timezone import now


@shared_task
def report_signups(days: int) -> None:
    count = User.objects.filter(date_joined__gte=now() - timedelta(days=days)).count()
    send_mail("Sign-ups", f"New members: {count}", "site@example.com", ["team@example.com"])
