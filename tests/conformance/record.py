"""Records what the real ttnn does, on mock boards, for test_recordings.py to replay. See docs/recording.md.

Run it with `make record`. Cases that are already recorded are kept as they are, unless --again is given.
"""

import argparse
import gzip
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECORDINGS = HERE / "recordings"
REFUSED = "refused"
ON_BARE_MOCK = HERE.parent.parent / "scripts" / "on_bare_mock.py"
SIGNALLED = 128  # a status above this is that of a crash


def recorded_suites():
    return sorted(path.name.removesuffix(".jsonl.gz") for path in RECORDINGS.glob("*.jsonl.gz"))


def suite_named(name):
    return importlib.import_module(f"conformance.suites.{name}")


def cases_of(name):
    return json.loads(json.dumps(list(suite_named(name).cases(random.Random(f"{name}/0")))))


def rows_of(name):
    with gzip.open(RECORDINGS / f"{name}.jsonl.gz", "rt") as lines:
        return [json.loads(line) for line in lines]


def observe_with_ttnn(name, todo, done):
    """Run in a child, and write each result at once, so that a crash of ttnn loses one case only."""
    import ttnn

    suite = suite_named(name)
    with open(done, "a") as out:
        for case in json.loads(Path(todo).read_text()):
            try:
                result = suite.observe(ttnn, case)
            except (RuntimeError, ValueError, IndexError):
                result = REFUSED
            print(json.dumps(result), file=out, flush=True)
    os._exit(0)  # A mock board can crash as it is torn down.


def observe_on_board(name, board, cases):
    """Yield each case with its result. ttnn reads the board once in a process."""
    while cases:
        with tempfile.TemporaryDirectory() as scratch:
            todo, done = Path(scratch, "todo"), Path(scratch, "done")
            todo.write_text(json.dumps(cases))
            done.touch()
            command = [sys.executable, ON_BARE_MOCK, board, HERE / "record.py", "--child", name, todo, done]
            child = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            results = [json.loads(line) for line in done.read_text().splitlines()]
        if 0 < child.returncode <= SIGNALLED:
            sys.exit(f"{child.stderr[-2000:]}\n{name}: the suite failed at {cases[len(results)]}")
        yield from zip(cases, results, strict=False)
        if len(results) < len(cases):
            print(f"{name}: ttnn crashed, so this case is left out: {cases[len(results)]}", file=sys.stderr)
        cases = cases[len(results) + 1 :]


def record(name, again):
    suite, boards = suite_named(name), {}
    keep = getattr(suite, "keep", lambda case, result: True)
    old = [] if again or name not in recorded_suites() else rows_of(name)
    results = {json.dumps(row["case"]): row["expected"] for row in old}
    for case in cases_of(name):
        boards.setdefault(case.get("board", "n150"), []).append(case)
    for board, cases in boards.items():
        new = [case for case in cases if json.dumps(case) not in results]
        for case, result in observe_on_board(name, board, new):
            if (suite.KEEP_REFUSALS or result != REFUSED) and keep(case, result):
                results[json.dumps(case)] = result
    drawn = [case for cases in boards.values() for case in cases]
    rows = [{"case": case, "expected": results[key]} for case in drawn if (key := json.dumps(case)) in results]
    if lost := [row for row in old if row not in rows]:
        sys.exit(f"{name}: {len(lost)} recorded cases are no longer drawn; draw new cases last, or pass --again")
    if rows != old:
        text = "".join(json.dumps(row) + "\n" for row in rows)
        (RECORDINGS / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"{name}: {len(rows)} of {len(drawn)} cases are recorded, {len(rows) - len(old)} of them just now")


def main():
    sys.path[0] = str(HERE.parent)
    if sys.argv[1:2] == ["--child"]:
        observe_with_ttnn(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help="modules of suites/; by default, all that have a recording")
    parser.add_argument("--again", action="store_true", help="record every case anew, as for a new release of ttnn")
    arguments = parser.parse_args()
    for name in arguments.suites or recorded_suites():
        record(name, arguments.again)


if __name__ == "__main__":
    main()
