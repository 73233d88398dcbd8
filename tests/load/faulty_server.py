"""A stand-in for the server, whose streams go wrong in chosen ways. It knows exactly what it sent."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EVENTS = ["flow_start", "flow_token", "flow_token", "flow_token", "flow_completed"]
ASKING = ["flow_start", "human_confirm", "flow_completed"]


class FaultyServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, fault_of, delays=(0, 0, 0, 0, 0)):
        """`fault_of` takes an instance's number, from 0. `delays` are the seconds before each event."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault_of, self.delays = fault_of, delays
        self.starts = []
        self.lock = threading.Lock()
        self.answered = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_PUT(self):
        self._body()
        self._reply(200)

    def do_GET(self):
        if not self.path.endswith("/events"):
            return self._reply(404)
        number = int(self.path.split("/")[3].removeprefix("run-"))
        match self.server.fault_of(number):
            case "forget":
                return self._reply(404)
            case "no final":
                return self._reply(204)
        return self._stream(number, int(self.headers["Last-Event-ID"]))

    def do_POST(self):
        body = json.loads(self._body())
        if self.path.endswith("/operations"):
            self._reply(200)
            return self.server.answered.set()
        with self.server.lock:
            number = len(self.server.starts)
            self.server.starts.append(body)
        return self._stream(number, 0)

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _reply(self, status):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"" if status == 204 else b"{}")

    def _stream(self, number, after):
        fault = self.server.fault_of(number)
        self.send_response(200)
        self.send_header("Location", f"instances/run-{number}")
        self.end_headers()
        seqs = {
            "drop": [1, 2, 4, 5],
            "repeat": [1, 2, 3, 3, 4, 5],
            "no final": [1, 2, 3, 4],
            "cut": [1, 2],
            "forget": [1, 2],
            "cut once": [1, 2, 3, 4, 5] if after else [1, 2],
            "deaf": [1, 2, 3],
        }.get(fault, [1, 2, 3, 4, 5])
        with suppress(OSError):
            time.sleep(3 if fault == "silent" else 0)
            for seq in (seq for seq in seqs if seq > after):
                time.sleep(self.server.delays[seq - 1])
                if fault == "deaf" and seq == 3:
                    self.server.answered.wait(10)
                name = (ASKING if fault == "deaf" else EVENTS)[seq - 1]
                event = {"eventType": name, "seq": seq, "processInstId": f"run-{number}", "confirmId": "task"}
                data = json.dumps(event | {"timestamp": int(time.time() * 1000)})
                self.wfile.write(f"id: {seq}\nevent: {name}\ndata: {data}\n\n".encode())
