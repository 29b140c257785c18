"""`logged_program.py LEDGER compile|run|serve X ARTIFACT [PORT]` notes in a ledger when it starts and when it ends.

Like some real toolchains, it has a helper that leaves its session and holds a port. Only a clean end stops the helper.
"""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

BROKEN, SECONDS = 3, 0.2  # the value of X that never compiles, and how long a compile or a run takes
ledger, job, x, artifact = sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]) / "x"


def note(event):
    with Path(ledger).open("a") as file:
        file.write(f"{event} {'compile' if job == 'compile' else 'run'} {x} {os.getpid()} {time.time()}\n")


def end(code):
    helper.kill()
    note("ended")
    os._exit(code)


with socket.create_server(("127.0.0.1", 0)) as port:
    helper = subprocess.Popen(["sleep", "300"], start_new_session=True, pass_fds=[port.fileno()])
note("started")
if job == "compile":
    artifact.write_text("half built")
    time.sleep(SECONDS)
    if x == BROKEN:
        print("error: this value is not supported", flush=True)
        end(1)
    artifact.write_text(str(x))
elif job == "run":
    time.sleep(SECONDS)
    print(json.dumps({"throughput": 10 + int(artifact.read_text()), "time_to_first_token": x}), flush=True)
else:
    signal.signal(signal.SIGTERM, lambda *_: end(0))
    sys.argv[1:] = [f"--port={sys.argv[5]}", f"--slots={int(artifact.read_text())}", "--service=0.04"]
    runpy.run_path(str(Path(__file__).parents[1] / "queueing" / "queueing_server.py"))
end(0)
