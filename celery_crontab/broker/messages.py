"""A task's message in the form in which it is stored, so that it can be published again without being built again."""

import base64
from typing import Any, NamedTuple

from kombu.serialization import dumps
from kombu.utils import json

#: Arguments of `Producer.publish` that are about the act of publishing, and not part of the message.
_NOT_STORED = ("declare", "retry", "retry_policy", "serializer")
_KEPT_PROPERTIES = ("correlation_id", "reply_to", "priority", "delivery_mode")


class Message(NamedTuple):
    #: Already serialized. It is never decoded here, so nothing is unpickled.
    body: bytes
    #: The other arguments of `Producer.publish`.
    options: dict[str, Any]

    @classmethod
    def being_published(cls, body: Any, options: dict[str, Any]) -> "Message":
        content_type, encoding, data = dumps(body, serializer=options.get("serializer"))
        kept = {name: value for name, value in options.items() if name not in _NOT_STORED}
        exchange = options.get("exchange") or ""
        kept |= {"content_type": content_type, "content_encoding": encoding}
        return cls(_as_bytes(data, encoding), kept | {"exchange": getattr(exchange, "name", exchange)})

    @classmethod
    def received(cls, message: Any) -> "Message":
        """kombu has already decompressed the body."""
        options = {name: message.properties.get(name) for name in _KEPT_PROPERTIES}
        options |= {name: message.delivery_info.get(name) for name in ("exchange", "routing_key")}
        options |= {"content_type": message.content_type, "content_encoding": message.content_encoding}
        headers = {name: value for name, value in message.headers.items() if name not in ("compression", "redelivered")}
        return cls(_as_bytes(message.body, message.content_encoding), options | {"headers": headers})

    def encode(self) -> str:
        return str(json.dumps([base64.b64encode(self.body).decode(), self.options]))

    @classmethod
    def decode(cls, text: str) -> "Message":
        body, options = json.loads(text)
        return cls(base64.b64decode(body), options)

    def with_options(self, **options: Any) -> "Message":
        return Message(self.body, self.options | options)

    def with_header(self, name: str, value: str | None) -> "Message":
        """None removes the header."""
        headers = self.options["headers"] | {name: value}
        if value is None:
            del headers[name]
        return self.with_options(headers=headers)


def _as_bytes(data: str | bytes, encoding: str | None) -> bytes:
    return data.encode(encoding or "utf-8") if isinstance(data, str) else bytes(data)


def task_fields(headers: dict[str, Any] | None, body: Any) -> dict[str, Any] | None:
    """Return the part of a message that holds `task`, `id`, `eta` and `expires`, or None if it is not a task's."""
    for fields in headers, body:  # protocol 2, and protocol 1
        if isinstance(fields, dict) and "task" in fields and "id" in fields:
            return fields
    return None
