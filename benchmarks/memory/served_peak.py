"""`served_peak EXPORT PROMPT OUTPUT` prints the peak of a server's engine. It imports no more than that engine does.

A lone request comes first, since that speculates the most, and then two batches of them at once.
"""

import random
import sys
from pathlib import Path

from benchmarks.jobs import Job, Queue, load_batcher
from compile_backends.harness import resident_peak_bytes

_WORDS = range(1000, 1020)  # so few that n-grams repeat


def main(export: Path, prompt: int, output: int) -> None:
    batcher, generator = load_batcher(export), random.Random(0)
    for count in (1, 2 * batcher.generator.settings.batch_size):
        batcher.run(Queue(Job(generator.choices(_WORDS, k=prompt), output) for _ in range(count)))
    print(resident_peak_bytes())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
