"""The service of the lab's template `httpbin`, on port 8080. It runs in a sandbox, with nothing but Python.

/status/N     an empty reply with that status
the rest      the request as JSON: method, url, data, and headers, each with a list of its values
"""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8080


class Echo(BaseHTTPRequestHandler):
    def answer(self) -> None:
        data = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        if asked := re.fullmatch(r"/status/([2-5]\d\d)", self.path):
            status, body = int(asked[1]), b""
        else:
            headers = {name.title(): self.headers.get_all(name) for name in self.headers}
            seen = {"method": self.command, "url": self.path, "data": data, "headers": headers}
            status, body = 200, json.dumps(seen).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer


if __name__ == "__main__":
    ThreadingHTTPServer(("", PORT), Echo).serve_forever()
