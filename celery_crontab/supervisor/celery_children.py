"""A project's scheduler and worker, as children to supervise."""

import math
import os
import socket
import sys

from celery_crontab.edge.project import Project
from celery_crontab.supervisor.children import Child


def scheduler_child(project: Project) -> Child:
    return _child(project, "scheduler", ["beat", "-S", "celery_crontab.Scheduler"], patience=45)


def worker_name() -> str:
    return f"crontab-{os.getpid()}@{socket.gethostname()}"


def worker_child(project: Project, queues: set[str]) -> Child:
    """It stops after the scheduler, and only once its running jobs have ended."""
    arguments = ["worker", "-n", worker_name(), "-Q", ",".join(sorted(queues)), "--without-gossip", "--without-mingle"]
    if not project.app.conf.worker_concurrency:
        arguments += ["-c", str(max(os.cpu_count() or 0, 4))]
    child = _child(project, "worker", [*arguments, "--prefetch-multiplier=1"], patience=math.inf)
    child.stage, child.variables["CELERY_CRONTAB_ECHO"] = 1, "1"
    return child


def _child(project: Project, name: str, arguments: list[str], patience: float) -> Child:
    settings = project.settings
    variables = {
        "CELERY_CRONTAB_FILE": settings.file,
        "CELERY_CRONTAB_NAMESPACE": settings.namespace,
        "CELERY_BROKER_URL": settings.broker_url or "",
        "PYTHONPATH": os.pathsep.join(_added_paths()),
        "PYTHONWARNINGS": ",".join(
            filter(None, [os.environ.get("PYTHONWARNINGS"), "ignore:You're running the worker"])
        ),
    }
    if settings.secret:
        variables["CELERY_CRONTAB_SECRET"] = settings.secret
    app = ["-A", project.app_path] if project.app_path else []
    return Child(name, [sys.executable, "-m", "celery", *app, "--quiet", *arguments], variables, patience=patience)


def _added_paths() -> list[str]:
    """What a server or a script put on the path, which the app may need in order to be imported."""
    return [path for path in map(str, sys.path) if path and not path.startswith((sys.prefix, sys.base_prefix))]
