"""`asker.py LIBRARY URL` sends POSTs back to back on a kept connection, until it is killed.

It prints a line when another process answers, and one for each failure.
"""

import sys
from collections.abc import Callable


def poster(library: str, url: str) -> Callable[[], tuple[int, str]]:
    if library == "httpx":
        import httpx

        client = httpx.Client(trust_env=False, verify=False)
    else:
        import requests

        client = requests.Session()
        client.trust_env = False

    def post() -> tuple[int, str]:
        response = client.post(url, json="question")
        return response.status_code, response.text

    return post


def main() -> None:
    post, last = poster(*sys.argv[1:]), None
    while True:
        try:
            status, text = post()
        except Exception as error:
            print("failed", repr(error), flush=True)
            continue
        if status != 200:
            print("failed", status, flush=True)
        elif text != last:
            print("answered", *text.split(), flush=True)
            last = text


if __name__ == "__main__":
    main()
