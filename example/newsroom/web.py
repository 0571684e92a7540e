"""A page that enqueues a job, and is pushed every change of a run. `celery-crontab -A newsroom run` serves it."""

import json
import os
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from celery_crontab import Crontab
from newsroom.celery import app

cron = Crontab(app)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != "/events":
            self.answer("text/html; charset=utf-8", Path(__file__).with_name("page.html").read_text())
            return
        with cron.events() as events, suppress(ConnectionError):
            self.answer("text/event-stream", ": listening\n\n")
            for run in events:
                self.wfile.write(f"data: {json.dumps({'id': run.id, 'job': run.job, 'state': run.state})}\n\n".encode())

    def do_POST(self) -> None:
        # Another site's page can't send this type without asking first, and is never told yes.
        if self.path != "/mail" or self.headers["Content-Type"] != "application/json":
            self.send_error(400)
            return
        run = cron.enqueue("send-mail", args={"to": "reader@example.com"}, delay=1, retries=5)
        self.answer("application/json", json.dumps({"id": run.id}))

    def answer(self, content_type: str, body: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", 5000))), Handler)
    print(f"Open http://127.0.0.1:{server.server_port}/")
    server.serve_forever()
