"""`traffic LIBRARIES JOB SERVER ARGUMENTS...` is the client's process. LIBRARIES is the folder that has psutil."""

import sys
from pathlib import Path

from tuner.measure.private_output import OWN_WORDS
from tuner.measure.traffic.request import RunError

if __name__ == "__main__":
    libraries, job, *arguments = sys.argv[1:]
    sys.path.append(libraries)  # the interpreter is isolated, and knows only the standard library

    from tuner.measure.traffic.run import run

    try:
        run(Path(job), arguments)
    except RunError as error:
        print(f"\n{OWN_WORDS}{error}", file=sys.stderr)  # the server has stopped, so this is the last line
        sys.exit(error.exit_code)
