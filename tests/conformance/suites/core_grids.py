"""The helpers that choose runs of cores and deal work out to them."""

from conformance.suites.builders import grid

KEEP_REFUSALS = True


def cases(rng):
    for _ in range(100):
        width, height, row_wise = rng.randint(1, 8), rng.randint(1, 8), rng.random() < 0.5
        parts, left = [], 0
        for _ in range(rng.randint(1, 3)):
            left, top = left + rng.randint(0, 1), rng.randint(0, 2)
            parts.append([left, top, left + rng.randint(0, 2), top + rng.randint(0, 4)])
            left = parts[-1][2] + 1
        rng.shuffle(parts)
        x0, y0, x1, y1 = rng.choice(parts)
        start = [rng.randint(x0, x1), rng.randint(y0, y1 + 1)]
        for call, args in [
            ("split_work_to_cores", [[width, height], rng.randint(0, 150)]),
            ("split_work_to_cores", [parts, rng.randint(0, 60)]),
            ("num_cores_to_corerangeset_in_subcoregrids", [start, rng.randint(0, 12), parts]),
            ("grid_to_cores", [rng.randint(0, width * height), width, height]),
            ("grid_to_cores", [[x0, y0], [x1, y1]]),
        ]:
            yield {"call": call, "args": args, "row_wise": row_wise}


def observe(tt, case):
    def built(arg):
        return arg if isinstance(arg, int) else tt.CoreCoord(*arg) if isinstance(arg[0], int) else grid(tt, arg)

    def plain(value):
        if isinstance(value, tt.CoreRangeSet):
            return [[plain(part.start), plain(part.end)] for part in value.ranges()]
        if isinstance(value, tt.CoreCoord):
            return [value.x, value.y]
        return value if isinstance(value, int) else list(map(plain, value))

    return plain(getattr(tt, case["call"])(*map(built, case["args"]), case["row_wise"]))
