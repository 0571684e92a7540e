import shutil

import pytest

from tests.django.site import DjangoSite
from tests.harness.postgres import Postgres


def sqlite(path):
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path), "OPTIONS": {"transaction_mode": "IMMEDIATE"}}


def migrate(folder, database):
    site = DjangoSite(folder, None, database)
    site.shell("""
        from django.core.management import call_command
        call_command("migrate", verbosity=0)
        User.objects.create_superuser("admin", password="admin").pk
    """)
    site.close()


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sqlite")
    migrate(folder, sqlite(folder / "db"))
    return folder / "db"


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    folder = tmp_path_factory.mktemp("postgres")
    server = Postgres(folder / "postgres.log")
    try:
        server.execute("CREATE DATABASE migrated")
        migrate(folder, server.settings("migrated"))
        yield server
    finally:
        server.teardown()


@pytest.fixture
def database(request, tmp_path):
    """SQLite, unless a test asks for "postgres" with an indirect parameter."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return sqlite(shutil.copy(request.getfixturevalue("migrated_sqlite"), tmp_path / "db"))
    server, name = request.getfixturevalue("postgres"), tmp_path.name.lower()
    server.execute(f"CREATE DATABASE {name} TEMPLATE migrated")
    return server.settings(name)


@pytest.fixture
def site(tmp_path, redis_server, database):
    site = DjangoSite(tmp_path, redis_server.url, database)
    yield site
    site.close()
