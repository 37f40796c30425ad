"""Runs python_clients.py, a thread for each case. hosts.py describes the lines."""

import json
import os
import sys
import threading

import python_clients

# What a library or its user's loop raises on meeting data of a shape that it did not expect.
CRASHES = (AttributeError, LookupError, TypeError, ValueError)

printing = threading.Lock()


class Case:
    def __init__(self, number):
        self._number = number
        self.orders = threading.Semaphore(0)

    def tell(self, what, value):
        with printing:
            print(json.dumps([self._number, what, value]), flush=True)

    def ready(self):
        self.tell("ready", True)
        self.orders.acquire()

    def run(self, client, address, **options):
        try:
            for item in getattr(python_clients, client)(self, address, **options):
                self.tell("item", item)
            self.tell("end", ["returned", ""])
        except Exception as error:
            how = "crashed" if isinstance(error, CRASHES) else "raised"
            self.tell("end", [how, f"{type(error).__name__}: {error}"])


cases = {}
for order in map(json.loads, sys.stdin):
    number = order.pop("case")
    if order:
        cases[number] = Case(number)
        threading.Thread(target=cases[number].run, kwargs=order, daemon=True).start()
    else:
        cases[number].orders.release()
# Without waiting for clients that are still reconnecting.
with printing:
    os._exit(0)
