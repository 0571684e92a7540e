"""Pins for the private APIs in compat/celery.py and compat/billiard.py, so that a change in a library is named."""

import inspect
import pickle
from functools import wraps
from types import SimpleNamespace
from weakref import ref

import billiard.pool
import pytest
from celery import Celery, _state, current_app, signals
from celery.app.trace import trace_ok_t
from celery.worker import state
from celery.worker.consumer import Consumer
from celery.worker.control import Panel

from celery_crontab.compat import celery as compat
from celery_crontab.compat.billiard import is_pool_process


@pytest.fixture
def app():
    return Celery("pins", broker="memory://", backend="cache+memory://", set_as_current=False)


@pytest.fixture
def task(app):
    @app.task(name="divide", shared=False, lazy=False)
    def divide(number):
        return 1 / number

    return divide


def test_the_current_and_the_default_app(app):
    assert type(compat.get_current_app()) is current_app.__class__
    assert not compat.is_default_app(app) and hasattr(_state, "default_app")


def test_only_a_pool_process_has_an_index():
    with billiard.pool.Pool(1) as pool:
        assert pool.apply_async(is_pool_process).get(30) and not is_pool_process()


def test_the_generic_request_clears_the_limits_of_the_pools_handle():
    handle = billiard.pool.ApplyResult({}, None, soft_timeout=1, timeout=2)
    assert (handle._soft_timeout, handle._timeout) == (1, 2)
    object.__new__(compat.RunRequest)._apply_result = ref(handle)
    assert (handle._soft_timeout, handle._timeout) == (0, 0)
    assert "self._apply_result =" in inspect.getsource(compat.Request.execute_using_pool)


def test_a_tracer_returns_what_traced_describes(app, task):
    tracer = compat.celery_tracer(task, "here")
    assert len(trace_ok_t._fields) == len(compat.Traced._fields) and task.__trace__ is tracer
    assert compat.Traced(*tracer("a", [2], {}, {"id": "a"}))[:2] == (0.5, None)
    assert isinstance(compat.Traced(*tracer("b", [0], {}, {"id": "b"})).error, ZeroDivisionError)
    assert "KeyError" in pickle.loads(pickle.dumps(compat.Traced.raising(KeyError()).value)).traceback


def test_a_failure_can_be_traced_without_running_the_task(app, task, caplog):
    compat.trace_failure(task, {"id": "c", "args": [], "kwargs": {}}, TimeoutError())
    assert app.backend.get_state("c") == "FAILURE" and not caplog.records


def test_the_consumer_has_the_hooks_and_a_missing_one_is_named(app):
    consumer = Consumer(on_task_request=None, app=app, controller=SimpleNamespace(use_eventloop=True))
    assert compat.missing_consumer_hooks(consumer) == []
    assert "blueprint.start(self)" in inspect.getsource(Consumer.start)
    del consumer.loop
    assert compat.missing_consumer_hooks(consumer) == ["loop"]


def test_whatever_acts_on_a_received_message_is_noticed(app, task, monkeypatch):
    def receiver(**_):
        pass

    def is_observed(apart_from=print):
        return compat.is_receiving_observed(consumer, task, apart_from)

    consumer = Consumer(on_task_request=None, app=app, controller=SimpleNamespace(use_eventloop=True))
    consumer.event_dispatcher = app.events.Dispatcher(app.connection(), groups=["worker"])
    monkeypatch.setattr(signals.task_revoked, "receivers", [])
    monkeypatch.setattr(signals.task_received, "receivers", [])
    assert not is_observed()
    changes = [(consumer.event_dispatcher, "groups", set()), (task, "Request", compat.RunRequest)]
    for change in [*changes, (task, "Strategy", "proj:strategy"), (task, "rate_limit", "1/s")]:
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            consumer.reset_rate_limits()
            assert is_observed()
    consumer.reset_rate_limits()
    signals.task_revoked.connect(receiver, weak=False)
    assert is_observed() and not is_observed(apart_from=receiver)


def test_revoke_and_terminate_are_announced_first(app, monkeypatch):
    calls = []
    monkeypatch.setattr(Panel, "data", dict(Panel.data))
    compat.before_revoking(lambda ids, terminate: calls.append((ids, terminate, ids[0] in state.revoked)))
    panel_state = SimpleNamespace(app=app)
    Panel.data["revoke"](panel_state, task_id="pin-1")
    Panel.data["terminate"](panel_state, signal="TERM", task_id=["pin-2"])
    assert calls == [(["pin-1"], False, False), (["pin-2"], True, False)] and "pin-2" in state.revoked


def test_receivers_and_patches_are_noticed(app, task):
    def receiver(**_):
        pass

    signals.before_task_publish.connect(receiver)
    assert compat.has_publish_receivers(apart_from=print)
    signals.before_task_publish.disconnect(receiver)
    assert compat.is_stock([task.apply_async, app.send_task, app.amqp.send_task_message])
    assert not compat.is_stock([wraps(app.send_task)(lambda: None)])


def test_a_command_is_broadcast_without_the_apps_pool(app, monkeypatch):
    monkeypatch.setattr(type(app.amqp), "producer_pool", property())
    with app.connection_for_write() as connection:
        assert compat.broadcast_on(app, connection, "ping") == []
