"""Steady traffic through the box, to see how long an interruption lasts."""

import itertools
import socket
import time
from threading import Thread

from support.network import SERVER_IP, SO_RCVBUFFORCE


class Probe:
    """Sends a datagram through the box each millisecond, for a minute at most."""

    def __init__(self, network):
        self.sender, self.receiver = (
            host.call(lambda: socket.socket(type=socket.SOCK_DGRAM))
            for host in (network.client, network.server)
        )
        # What has waited on a ring comes all at once, and a default buffer holds only 256.
        self.receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self.receiver.bind((SERVER_IP, 9000))
        self.receiver.settimeout(1)
        self.sent, self.received, self.ending = {}, {}, False
        self.threads = [Thread(target=self.send), Thread(target=self.receive)]

    def send(self):
        while not self.ending and len(self.sent) < 60_000:
            number = len(self.sent)
            self.sent[number] = time.monotonic()
            self.sender.sendto(b"%d" % number, (SERVER_IP, 9000))
            time.sleep(0.001)

    def receive(self):
        """Ends after a second's silence that began once the sending had ended."""
        while True:
            had_ended = self.ending
            try:
                number = int(self.receiver.recv(16))
                self.received[number] = time.monotonic()
            except TimeoutError:
                if had_ended:
                    return

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.ending = True
        for thread in self.threads:
            thread.join()
        self.sender.close()
        self.receiver.close()
        self.lost = len(self.sent) - len(self.received)
        passed = [self.sent[number] for number in self.received]
        gaps = [b - a for a, b in itertools.pairwise(passed)]
        delays = [when - self.sent[number] for number, when in self.received.items()]
        self.summary = (
            f"{self.lost} of {len(self.sent)} lost; longest gap {1000 * max(gaps):.0f} ms, "
            f"longest delay {1000 * max(delays):.0f} ms"
        )
