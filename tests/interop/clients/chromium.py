"""How the tests start Chromium."""

import os


def launch_options():
    return {
        "executable_path": os.environ["CHROMIUM"],
        # Chromium's sandbox cannot start as root.
        "chromium_sandbox": os.geteuid() != 0,
        "args": [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-gpu",
            "--disable-quic",
            "--disable-sync",
            # The tests name no host, so whatever the flags above miss cannot look one up.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-first-run",
        ],
    }
