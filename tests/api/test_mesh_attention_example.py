import hashlib
import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "attention_weights.py"

# SHA-256 of the files that the example writes when it runs on ttnn 0.81.1, with a mock t3k board.
FROM_TTNN = {
    "norm": "62b54ecda09938248861ee40186dbf871be0d2e6101f963c3daca7ccd2e15b9d",
    "norm_distributed": "d955b267a7964ed54590aa0989e88444b36a8566a1933c7d40c383740dde14e7",
    "wo": "02eb3b43e47d5a6b0a1aae63ad6159184a2a995876c97c497fcf389a7029bb1a",
    "wqkv": "a635692c8f4214e94945e88205f55ba40a39b376a9e92eff7daaf4d0aee3948c",
}


def body_of(path):
    """The file without our trailer, whose last 24 bytes start with the size of what precedes it."""
    data = path.read_bytes()
    return data[: int.from_bytes(data[-24:-16], "little")]


def test_the_example_writes_the_files_that_ttnn_writes(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert {path.stem: hashlib.sha256(body_of(path)).hexdigest() for path in tmp_path.iterdir()} == FROM_TTNN
