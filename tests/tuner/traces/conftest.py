import json

import pytest

from search_spaces.workload import TraceSource
from tuner.traces.summary import summarize


@pytest.fixture
def read(tmp_path):
    """Summarizes a file's bytes or text, or a list of records, with the given names of fields."""

    def read(content, name="trace", **fields):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return summarize(TraceSource(file=str(tmp_path / name), **fields), None)

    return read
