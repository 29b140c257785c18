# What `tuner init` writes in place of the user's own commands.
options:
  run: [python3, bench.py, "{level}", "{memory_level}"]
  files: [bench.py]
comments:
  run: "a sample: put your own here, and a `compile` if you need one"
  files: what the commands depend on
space:
  level: [6, 1, 3, 9]
  memory_level: [8, 4, 9]
files:
  bench.py: |
    """A sample benchmark: megabytes compressed each second. Its last line of output is the result, as JSON."""

    import json
    import sys
    import time
    import zlib

    level, memory_level = map(int, sys.argv[1:])
    data = " ".join(str(n * n) for n in range(200_000)).encode()
    start = time.perf_counter()
    compressor = zlib.compressobj(level, memLevel=memory_level)
    compressor.compress(data)
    compressor.flush()
    print(json.dumps({"throughput": len(data) / 1e6 / (time.perf_counter() - start)}))
