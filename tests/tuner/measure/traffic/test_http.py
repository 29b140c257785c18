import pytest

from tuner.measure.traffic.http import StreamedResponse

BODY = ': ping\r\n\r\ndata: {"n": "é"}\r\n\r\ndata:{"n": 2}\n\n'.encode()
CHUNKS = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (BODY[:25], BODY[25:], b""))


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY + b"data: [DONE]\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKS,
        b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BODY) + BODY,
    ],
)
def test_events_and_their_end_are_found_however_the_bytes_are_split(reply, size):
    response = StreamedResponse()
    events = [event for start in range(0, len(reply), size) for event in response.feed(reply[start : start + size])]
    assert events == [{"n": "é"}, {"n": 2}]
    assert response.finished
