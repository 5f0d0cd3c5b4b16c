"""Fetch the pinned C++ headers from conda-forge.

Usage: python fetch_headers.py FOLDER      Each package leaves FOLDER/<package>/include and FOLDER/<package>/licenses.
"""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import Client, Gateway
from rattler.package_streaming import download_and_extract

# Only their headers are used, so one platform's packages serve every platform.
PLATFORM = "linux-64"
PACKAGES = {
    "flatbuffers ==25.12.19": "8e7e28382d6daffe7ff34edb5f9c115d8943f6b5132624048243b9b27ea0a537",
    "xsimd ==14.2.0": "6eadb2d1dcf732e9f3fd1a21a41d8524f0a712f603a32861efc5efdcd97da3c9",
    "xtensor ==0.27.1": "b58ea1014d3e5b5b5f3ddc39ffbd4b599d71546454d78a06f2af5cbd233057ff",
    "xtensor-python ==0.29.0": "2146b1a9b3d43039c835cd844020dd4e725701ddb64137e481b06cfa1903f59e",
    "xtl ==0.8.2": "36ec483ba40be21a77d8ae73b3526abaafd7f227ad41a84b1096e222c007ae87",
    "xxhash ==0.8.3": "540cf88e742b381244cbfdd2918cd5ed7523c1b0cc2945f3bb63620095c10e50",
}


async def fetch(folder: Path) -> None:
    found = await Gateway().query(["conda-forge"], [PLATFORM], list(PACKAGES), recursive=False)
    by_sum = {record.sha256.hex(): record for records in found for record in records if record.sha256}
    for package, sha256 in PACKAGES.items():
        if sha256 not in by_sum:
            raise RuntimeError(f"conda-forge lists no {package} with the SHA-256 sum {sha256}")
        record = by_sum[sha256]
        with tempfile.TemporaryDirectory() as scratch:
            unpacked = Path(scratch, "package")
            downloaded, _ = await download_and_extract(Client(), record.url, unpacked, bytes.fromhex(sha256))
            if downloaded.hex() != sha256:
                raise RuntimeError(f"{package} arrived with the SHA-256 sum {downloaded.hex()}, not {sha256}")
            target = folder / record.name.normalized
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(unpacked / "include", target / "include")
            shutil.copytree(unpacked / "info" / "licenses", target / "licenses")


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
    os._exit(0)  # rattler's threads may still hold Python objects, which is unsafe while the interpreter shuts down
