"""Writes an IREE parameter archive (IRPA version 0) as a stream.

IREE's own writer maps the whole output, which would put the model in memory.
"""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.arithmetic import round_up

# Magic and version; header size, next header, flags, entries; offset and length of three segments.
_HEADER = struct.Struct("<4sHH4Q6Q")
# Size, type, flags; name and metadata (offset, length); alignment; data (offset, length); padding.
_ENTRY = struct.Struct("<QIQ4QQ2Q4x")
_ENTRY_SIZE, _DATA_ENTRY = _ENTRY.size - 4, 2
_ALIGNMENT, _PAGE = 64, 4096


def write_archive(path: Path, arrays: Iterable[tuple[str, NDArray[Any]]]) -> None:
    entries, names = bytearray(), bytearray()
    with path.open("wb") as file:
        file.seek(_PAGE)
        for name, array in arrays:
            start, key = file.seek(round_up(file.tell(), _ALIGNMENT)) - _PAGE, name.encode()
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            entries += _ENTRY.pack(
                _ENTRY_SIZE, _DATA_ENTRY, 0, len(names), len(key), 0, 0, _ALIGNMENT, start, array.nbytes
            )
            names += key
        table = file.seek(round_up(file.tell(), _ALIGNMENT))
        file.write(entries + names)
        file.truncate(round_up(file.tell(), _PAGE))
        file.seek(0)
        segments = (table, len(entries), table + len(entries), len(names), _PAGE, table - _PAGE)
        file.write(_HEADER.pack(b"IRPA", 0, 0, _HEADER.size, 0, 0, len(entries) // _ENTRY.size, *segments))
