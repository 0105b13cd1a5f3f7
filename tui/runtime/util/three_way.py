"""Three-way merge of text, line by line."""

from collections.abc import Iterator

from tui.runtime.util.diffs import opcodes, split_lines


def merge_lines(
    base: bytes, ours: bytes, theirs: bytes, labels: tuple[bytes, bytes]
) -> tuple[bytes, bool]:
    """The merged text, and whether it is free of conflicts, which stand between git's markers."""
    merged: list[bytes] = []
    is_clean, end = True, b"\r\n" if b"\r\n" in base else b"\n"
    for old, left, right in _chunks(*map(split_lines, (base, ours, theirs))):
        if left in (old, right) or right == old:
            merged.append(right if left == old else left)
        else:
            is_clean = False
            left, right = (s if s.endswith(b"\n") or not s else s + end for s in (left, right))
            merged += (b"<<<<<<< ", labels[0], end, left, b"=======", end)
            merged += (right, b">>>>>>> ", labels[1], end)
    return b"".join(merged), is_clean


def _chunks(*sides: list[bytes]) -> Iterator[list[bytes]]:
    """The three texts, cut at every line of the base that both of the others have kept."""
    base, ours, theirs = sides
    in_ours, in_theirs = _kept(base, ours), _kept(base, theirs)
    kept = [(line, in_ours[line], in_theirs[line]) for line in in_ours if line in in_theirs]
    starts = [0, 0, 0]
    for ends in (*kept, tuple(map(len, sides))):
        yield [b"".join(side[a:b]) for side, a, b in zip(sides, starts, ends, strict=True)]
        yield [b"".join(base[ends[0] : ends[0] + 1])] * 3
        starts = [end + 1 for end in ends]


def _kept(old: list[bytes], new: list[bytes]) -> dict[int, int]:
    same = (step for step in opcodes(old, new) if step[0] == "equal")
    return {i + n: j + n for _, i, i_end, j, _ in same for n in range(i_end - i)}
