"""The Python counterpart of client.c."""

import sys

import spile

store, rate, burst, attempts = sys.argv[1:]
with spile.Limiter(rate, burst=int(burst), store=store, timeout=60) as limiter:
    print("ready", flush=True)
    for line in sys.stdin:
        key = line.removesuffix("\n")
        print(sum(limiter.allow(key) for _ in range(int(attempts))), flush=True)
