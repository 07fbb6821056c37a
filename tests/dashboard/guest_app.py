"""Runs in a sandbox. It answers every path with the headers that would harm the origin that it is seen on."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_script = self.path.endswith(".js")
        body = b"self.guest = true" if is_script else b"<script>localStorage.ran = document.title = 'app'</script>"
        self.send_response(200)
        self.send_header("Content-Type", "text/javascript" if is_script else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Service-Worker-Allowed", "/")
        if "clear" in self.path:
            self.send_header("Clear-Site-Data", '"storage"')
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("", 8000), Handler).serve_forever()
