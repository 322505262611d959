"""Measure the load generator's sustained rate, beside a bare aiohttp loop, on one server."""

import asyncio
import subprocess
import sys
import time

import aiohttp

import unseat
from unseat.loadtest.checks import GENERATOR_CHECK

SECONDS, WORKERS = 5, 32
REQUESTS = [{"query": f"query {number}"} for number in range(200_000)]
# A minimal server, so that the client is the bottleneck.
SERVER = """
import asyncio
REPLY = b'HTTP/1.1 200 OK\\r\\nContent-Length: 13\\r\\n\\r\\n["a","b","c"]'
class Replier(asyncio.Protocol):
    def connection_made(self, transport): self.write = transport.write
    def data_received(self, data): self.write(REPLY * data.count(b'\\r\\n\\r\\n'))
async def main():
    server = await asyncio.get_running_loop().create_server(Replier, '127.0.0.1', 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()
asyncio.run(main())
"""


async def measure_aiohttp_rate(url):
    """Return the requests per second of a closed loop with `WORKERS` concurrent requests."""
    completed_count, end = 0, time.perf_counter() + SECONDS

    async def send_requests(session):
        nonlocal completed_count
        while time.perf_counter() < end:
            async with session.get(url) as response:
                await response.json(content_type=None)
            completed_count += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(send_requests(session) for _ in range(WORKERS)))
    return completed_count / SECONDS


def main(url):
    baseline_rate = max(asyncio.run(measure_aiohttp_rate(f"{url}?q=query")) for _ in range(3))
    print(f"The bare loop reaches {baseline_rate:,.0f} requests a second.\n")
    print("| Share of that | Rate | p99 lag | `generator` check |\n|--:|--:|--:|---|")
    for share in (0.5, 0.7, 0.8, 0.9):
        models = (f"{url}{name}?q={{query}}" for name in ("old", "new"))
        report = unseat.shadow(
            *models, requests=REQUESTS, rate=share * baseline_rate, seconds=SECONDS, progress=False
        )
        lag = max(pool.loads[0].lag_p99_ms for pool in report.pools)
        status = next(check.status for check in report.checks if check.name == GENERATOR_CHECK)
        print(
            f"| {share:.0%} | {share * baseline_rate:,.0f} | {lag:.1f} ms | {status} |", flush=True
        )


if __name__ == "__main__":
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server:
        try:
            main(f"http://127.0.0.1:{int(server.stdout.readline())}/")
        finally:
            server.kill()
