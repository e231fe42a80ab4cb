"""A TCP proxy on loopback that delays each direction by half a round trip."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tests.support.control_plane import ControlPlane


@contextmanager
def far_away(plane: ControlPlane, round_trip: float) -> Iterator[Path]:
    """Gives a kubeconfig that leads through it."""
    loop = asyncio.new_event_loop()
    port = int(yaml.safe_load(plane.kubeconfig.read_text())["clusters"][0]["cluster"]["server"].rpartition(":")[2])

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(2**16):
                loop.call_later(round_trip / 2, writer.write, data)
        loop.call_later(round_trip, writer.close)

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        their_reader, their_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, their_writer), carry(their_reader, writer))

    async def finish() -> None:
        server.close()
        await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}))

    server = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield plane.write_kubeconfig(
            "far", {"token": plane.token}, server=f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        )
    finally:
        asyncio.run_coroutine_threadsafe(finish(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
