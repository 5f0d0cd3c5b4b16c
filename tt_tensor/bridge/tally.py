"""How many calls were taken over, and how many were passed on."""

from collections import Counter, defaultdict

FROM_TORCH, AS_TENSOR = "from_torch", "as_tensor"
TAKEN = ""  # in the place of a reason

# For the whole process, by function and reason. A Counter's slower increment would show in the time of a small tensor.
calls: defaultdict[tuple[str, str], int] = defaultdict(int)


def so_far() -> Counter[tuple[str, str]]:
    return Counter(calls.copy())


def describe(counted: Counter[tuple[str, str]]) -> list[str]:
    lines = []
    for function, title in ((AS_TENSOR, "as_tensor with a cache"), (FROM_TORCH, "from_torch")):
        reasons = {why: count for (name, why), count in counted.most_common() if name == function and why != TAKEN}
        lines.append(f"{title}: {counted[function, TAKEN]:,} taken over, {sum(reasons.values()):,} passed on to ttnn")
        lines += [f"  {count:>7,}  {why}" for why, count in reasons.items()]
    return lines
