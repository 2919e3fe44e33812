#!/usr/bin/env python3
"""Subscribe to a presentity on a SIP server on this machine, as a phone would, and print NOTIFYs."""

import argparse
import contextlib
import socket
import uuid


class Watcher:
    def __init__(self, uri, package, port):
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.seen = set()
        me, call = f"127.0.0.1:{self.socket.getsockname()[1]}", uuid.uuid4().hex
        request = [
            f"SUBSCRIBE {uri} SIP/2.0",
            f"Via: SIP/2.0/UDP {me};branch=z9hG4bK{call}",
            "Max-Forwards: 70",
            f"From: <sip:phone@example.test>;tag={call[:8]}",
            f"To: <{uri}>",
            f"Call-ID: {call}",
            "CSeq: 1 SUBSCRIBE",
            f"Contact: <sip:phone@{me}>",
            f"Event: {package}",
            "Expires: 3600",
        ]
        self.send(request, ("127.0.0.1", port))

    def send(self, lines, to):
        self.socket.sendto("\r\n".join([*lines, "Content-Length: 0", "", ""]).encode(), to)

    def next(self):
        """Waits for a NOTIFY and gives its body. The first is the state when it subscribed."""
        while True:
            message, server = self.socket.recvfrom(65535)
            head, _, body = message.decode().partition("\r\n\r\n")
            first, *headers = head.split("\r\n")
            if first.startswith("NOTIFY"):
                echoed = ("Via:", "From:", "To:", "Call-ID:", "CSeq:")
                self.send(["SIP/2.0 200 OK", *(h for h in headers if h.startswith(echoed))], server)
                number = next(header for header in headers if header.startswith("CSeq:"))
                if number not in self.seen:
                    self.seen.add(number)
                    return body
            elif not first.startswith(("SIP/2.0 1", "SIP/2.0 2")):
                raise ConnectionRefusedError(first)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uri", help="such as sip:1001@example.test")
    parser.add_argument("package", choices=["dialog", "presence", "message-summary"])
    parser.add_argument("--port", type=int, default=5060, help="the server's (default: 5060)")
    watcher = Watcher(**vars(parser.parse_args()))
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            print("NOTIFY", watcher.next() or "(no state yet)", sep="\n", flush=True)
