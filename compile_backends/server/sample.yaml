# What `tuner init` writes in place of the user's own server.
options:
  serve: [python3, serve.py, "{host}", "{port}", "{workers}"]
  files: [serve.py]
  ready: /health
comments:
  serve: "a sample: start your own server here, and add a `compile` if you need one"
  files: what the commands depend on
  ready: answers 200 once the server takes requests
space:
  workers: [1, 2, 4]
files:
  serve.py: |
    """A sample server. It streams completions as the OpenAI API does, and each token is a costly hash."""

    import hashlib
    import json
    import sys
    import threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    host, port, workers = sys.argv[1], int(sys.argv[2]), threading.Semaphore(int(sys.argv[3]))


    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            token = str(body["prompt"])
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            try:
                with workers:
                    for _ in range(body["max_tokens"]):
                        token = hashlib.pbkdf2_hmac("sha256", token.encode(), b"", 5000).hex()[:4]
                        self.wfile.write(f"data: {json.dumps({'choices': [{'text': token}]})}\n\n".encode())
                self.wfile.write(b"data: [DONE]\n\n")
            except ConnectionError:
                pass  # the client has hung up

        def log_message(self, *_):
            pass


    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer((host, port), Handler).serve_forever()
