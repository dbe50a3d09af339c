import asyncio
import os

from mcpfsm.aio.output import PipeOutput
from tests.aio.support import posix_only, run


@posix_only
@run
async def test_a_wait_ends_when_the_last_bytes_go_out_in_the_turn_in_which_it_began():
    source, sink = os.pipe()
    output = PipeOutput(sink)
    try:
        while not output._pipe.backlog_bytes:
            output.write(b"x" * 512)
        os.read(source, 1 << 20)
        await asyncio.sleep(0)  # The next turn resumes this task, and then writes the rest.
        assert output._pipe.backlog_bytes
        async with asyncio.timeout(30):
            await output.wait_until_written(600)
        assert os.read(source, 1 << 20)
    finally:
        output.close()
        os.close(source)
