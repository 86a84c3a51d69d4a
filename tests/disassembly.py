"""Reads machine code with NVIDIA's tools."""

import itertools
import os
import re
import struct
import tempfile

from compiler import output_of
from targets import wheel_file

INSTRUCTION_BYTES = 16
NVDISASM = wheel_file("nvidia-cuda-nvdisasm", "nvdisasm")
CUOBJDUMP = wheel_file("nvidia-cuda-cuobjdump", "cuobjdump")


def cuobjdump(option, cubin):
    settings = {"NVDISASM_PATH": os.path.dirname(NVDISASM)} if NVDISASM else {}
    return output_of(CUOBJDUMP or "cuobjdump", option, cubin, env=os.environ | settings)


def code_of(cubin):
    """The bytes of its executable sections."""
    elf, executable = cubin.read_bytes(), 4
    table, entry_bytes, count = struct.unpack_from("<40xQ10xHH", elf)
    sections = (struct.unpack_from("<8xQ8xQQ", elf, table + i * entry_bytes) for i in range(count))
    return b"".join(elf[start : start + size] for flags, start, size in sections if flags & executable)


def listings_of(cubins, chip):
    """For each cubin, its instructions without their predicates. nvdisasm takes far longer to start than to
    read a kernel, so it gets them all at once."""
    if not cubins:
        return {}
    target = f"{chip}a" if chip == 90 else chip
    codes = {cubin: code_of(cubin) for cubin in cubins}
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(b"".join(codes.values()))
        listing = output_of(NVDISASM or "nvdisasm", "--binary", f"SM{target}", file.name)
    lines = iter(re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+ +)?([A-Z][^;\n]*)", listing))
    found = {}
    for cubin, code in codes.items():
        assert f".sm_{target}." in cuobjdump("-lelf", cubin)
        own = list(itertools.islice(lines, len(code) // INSTRUCTION_BYTES))
        assert len(own) * INSTRUCTION_BYTES == len(code), "the disassembly was not understood"
        assert any(line.startswith("EXIT") for line in own)
        found[cubin] = own
    return found


def instructions_in(cubins, chip):
    """For each cubin, the names of its instructions, such as HMMA.16816.F32."""
    return {cubin: {line.split()[0] for line in own} for cubin, own in listings_of(cubins, chip).items()}
