"""web_server.py ADDRESS PORT FOLDER: like `python -m http.server`, but it looks up no name."""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler
from socketserver import ThreadingTCPServer


def main(address: str, port: str, folder: str) -> None:
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingTCPServer((address, int(port)), handler) as server:
        print("listening", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
