"""The Numba kernel that runs a compiled scorer; `program.py` lays out its arrays.

Rows go through in blocks, and each step writes a few columns of the block's registers. A row's
arithmetic does not depend on its block, so it scores the same alone and in a batch, to the bit.
"""

import math

import numpy as np

from models.arrays import Array, Floats, Ints, inlined, kernel
from models.scorers.nodes import MISSING_CODE, MOMENTS, SET_WORDS, Column, Curve

BASIS, TREES, FILL, ADD, LINK, PRODUCT, KERNEL, LITTLE_BAGS, COPY = range(9)
# Trees are walked this many at a time, so that one's cache miss overlaps another's compare.
LANES = 8
_SURE_STEPS = 14
_RAMP, _EQUALS = int(Column.RAMP), int(Column.EQUALS)
_SIGMOID, _EXP, _ELU = int(Curve.SIGMOID), int(Curve.EXP), int(Curve.ELU)
_SQRT, _UNIT_LENGTH = int(Curve.SQRT), int(Curve.UNIT_LENGTH)
# Numba checks signed indices for wrap-around, which halves the speed of the inner loops.
index = np.uint64


@inlined
def _basis(x: Floats, out: Floats, table: Floats) -> None:
    for j in range(len(out)):
        at = index(6 * j)
        value, kind, low = x[index(table[at])], table[at + index(1)], table[at + index(2)]
        center = table[at + index(4)]
        if kind == _RAMP:
            value = center if math.isnan(value) else min(max(value, low), table[at + index(3)])
        elif kind == _EQUALS:
            value = 1.0 if value == low else 0.0
        else:
            value = 1.0 if math.isnan(value) else 0.0
        out[j] = (value - center) * table[at + index(5)]


@inlined
def _step(
    node: np.uint64, row: Floats, links: Array, cuts: Floats, sets: Array, categorical: bool
) -> np.uint64:
    column, child = links[node, 0], links[node, 1]
    if categorical and column >= len(row):
        value = row[index(column - len(row))]
        code = index(value) if 0 <= value < MISSING_CODE else index(MISSING_CODE)
        word = sets[index(cuts[node]) * index(SET_WORDS) + (code >> index(6))]
        return index(child + index(1) - ((word >> (code & index(63))) & index(1)))
    return index(index(child) + index(row[column] > cuts[node]))


@kernel
def _trees(
    x: Floats,
    registers: Floats,
    target: int,
    leaf_width: int,
    groups: Array,
    links: Array,
    cuts: Floats,
    sets: Array,
    values: Floats,
) -> None:
    at = np.empty(LANES, np.uint64)
    for start in range(0, len(groups), 2 + 2 * LANES):
        depth, categorical = groups[start], groups[start + 1]
        for r in range(len(x)):
            row = x[r]
            for lane in range(LANES):
                at[lane] = groups[index(start + 2 + lane)]
            # A leaf points at itself, so every lane can take the same number of steps.
            steps, left = min(depth, _SURE_STEPS), depth
            while steps:
                if categorical:
                    for _ in range(steps):
                        for lane in range(LANES):
                            at[lane] = _step(at[lane], row, links, cuts, sets, True)
                else:
                    for _ in range(steps):
                        for lane in range(LANES):
                            at[lane] = _step(at[lane], row, links, cuts, sets, False)
                left -= steps
                # A forest's deepest leaves are far below its usual ones.
                walking = False
                for lane in range(LANES if left else 0):
                    walking |= links[at[lane], 1] != at[lane]
                steps = min(left, 3) if walking else 0
            for lane in range(LANES):
                leaf = index(links[at[lane], 2])
                column = index(target + groups[index(start + 2 + LANES + lane)])
                if leaf_width == 1:
                    registers[r, column] += values[leaf]
                else:
                    for j in range(leaf_width):
                        registers[r, column + index(j)] += values[leaf + index(j)]


@kernel
def _add(
    registers: Floats, target: int, width: int, source: int, size: int, weights: Floats
) -> None:
    for r in range(len(registers)):
        row = registers[r]
        if width < 8:
            for j in range(width):
                total = 0.0
                for i in range(size):
                    total += row[index(source + i)] * weights[index(i * width + j)]
                row[index(target + j)] += total
            continue
        out = row[target : target + width]
        for i in range(0, size - 3, 4):
            a, b = row[index(source + i)], row[index(source + i + 1)]
            c, d = row[index(source + i + 2)], row[index(source + i + 3)]
            w = weights[i * width :]
            for j in range(width):
                first = a * w[j] + b * w[index(width + j)]
                out[j] += first + (c * w[index(2 * width + j)] + d * w[index(3 * width + j)])
        for i in range(size - size % 4, size):
            a = row[index(source + i)]
            for j in range(width):
                out[j] += a * weights[index(i * width + j)]


@inlined
def _link(source: Floats, out: Floats, curve: int, low: float, high: float) -> None:
    for j in range(len(out)):
        out[j] = min(max(source[j], low), high)
    if curve == _SIGMOID:
        for j in range(len(out)):
            out[j] = 1.0 / (1.0 + math.exp(-out[j]))
    elif curve == _EXP:
        for j in range(len(out)):
            out[j] = math.exp(out[j])
    elif curve == _ELU:
        for j in range(len(out)):
            out[j] = max(out[j], 0.0) + (math.exp(min(out[j], 0.0)) - 1.0)
    elif curve == _SQRT:
        for j in range(len(out)):
            out[j] = math.sqrt(out[j])
    elif curve == _UNIT_LENGTH:
        squares = 1e-10
        for j in range(len(out)):
            squares += out[j] * out[j]
        for j in range(len(out)):
            out[j] /= math.sqrt(squares)


@inlined
def _radial(source: Floats, out: Floats, table: Floats) -> None:
    for j in range(len(out)):
        out[j] = 0.0
    for i in range(len(source)):
        value = source[i] * table[i]
        centers = table[len(source) + i * len(out) :]
        for j in range(len(out)):
            out[j] += (value - centers[j]) * (value - centers[j])
    for j in range(len(out)):
        out[j] = math.exp(-0.5 * out[j])


@kernel
def _little_bags(moments: Floats, group: int) -> float:
    """The bootstrap of little bags, with grf's Bayesian correction that keeps it positive."""
    trees = len(moments) // MOMENTS
    y = t = yt = tt = 0.0
    for at in range(0, len(moments), MOMENTS):
        y += moments[at] / trees
        t += moments[at + 1] / trees
        yt += moments[at + 2] / trees
        tt += moments[at + 3] / trees
    spread = max(tt - t * t, 1e-12)
    effect = (yt - y * t) / spread
    level = y - effect * t
    bags = trees // group
    between = total = 0.0
    for bag in range(bags):
        bag_mean = 0.0
        for at in range(bag * group * MOMENTS, (bag + 1) * group * MOMENTS, MOMENTS):
            residual = moments[at] - effect * moments[at + 1] - level
            cross = moments[at + 2] - effect * moments[at + 3] - level * moments[at + 1]
            score = (cross - t * residual) / spread
            bag_mean += score / group
            total += score * score / trees
        between += bag_mean * bag_mean / bags
    noise = (total - between) / (group - 1)
    sd = max(between, noise) * math.sqrt(2.0 / bags)
    if sd == 0.0:
        return 0.0
    z = max((between - noise) / sd, -30.0)
    hazard = math.exp(-0.5 * z * z) / (math.sqrt(0.5 * math.pi) * math.erfc(-z / math.sqrt(2.0)))
    return math.sqrt(sd * max(z + hazard, 0.0))


@inlined
def _put(sided: Floats, row: int, feature: int, value: float) -> None:
    """Each feature twice: NaN compares false and so goes left, and +∞ in its place goes right."""
    sided[row, feature] = value
    sided[row, sided.shape[1] // 2 + feature] = np.inf if math.isnan(value) else value


@inlined
def _block(rows: int, width: int, nodes: int) -> int:
    """The registers should fit in the cache, unless the trees do not: then rows share a load."""
    return max(1, min(rows, 8192, 8 + (4 * nodes if nodes > 65536 else 32768) // width))


@kernel
def _execute(
    sided: Floats,
    registers: Floats,
    steps: Ints,
    numbers: Floats,
    groups: Array,
    links: Array,
    cuts: Floats,
    sets: Array,
) -> None:
    for s in range(len(steps)):
        operation, target, width = steps[s, 0], steps[s, 1], steps[s, 2]
        source, size, option = steps[s, 3], steps[s, 4], steps[s, 5]
        table = numbers[steps[s, 6] :]
        if operation == TREES:
            mine = groups[source : source + size]
            _trees(sided, registers, target, option, mine, links, cuts, sets, table)
        elif operation == ADD:
            _add(registers, target, width, source, size, table)
        elif operation == FILL:
            for r in range(len(registers)):
                for j in range(width):
                    registers[r, index(target + j)] = table[j]
        elif operation == COPY:
            for r in range(len(registers)):
                for j in range(width):
                    registers[r, index(target + j)] = sided[r, index(source + j)]
        elif operation == PRODUCT:
            for r in range(len(registers)):
                for j in range(width):
                    left, right = registers[r, index(source + j)], registers[r, index(option + j)]
                    registers[r, index(target + j)] = left / right if table[0] else left * right
        else:
            for r in range(len(registers)):
                out, given = registers[r, target : target + width], registers[r, source:][:size]
                if operation == BASIS:
                    _basis(sided[r], out, table)
                elif operation == LINK:
                    _link(given, out, option, table[0], table[1])
                elif operation == KERNEL:
                    _radial(given, out, table)
                else:
                    out[0] = _little_bags(given, option)


@kernel
def run(
    x: Floats, steps: Ints, numbers: Floats, groups: Array, links: Array, cuts: Floats, sets: Array
) -> Floats:
    """Score the rows of `x`. The last step's target, which ends the registers, is the answer."""
    rows, features = x.shape
    answer, answer_width = steps[-1, 1], steps[-1, 2]
    result = np.empty((rows, answer_width))
    block = _block(rows, answer + answer_width + 2 * features, len(cuts))
    registers, sided = np.empty((block, answer + answer_width)), np.zeros((block, 2 * features + 1))
    for first in range(0, rows, block):
        count = min(block, rows - first)
        for r in range(count):
            for j in range(features):
                _put(sided, r, j, x[first + r, j])
        _execute(sided[:count], registers[:count], steps, numbers, groups, links, cuts, sets)
        for r in range(count):
            for j in range(answer_width):
                result[first + r, j] = registers[r, answer + j]
    return result


@kernel
def run_options(
    x: Floats,
    options: Floats,
    shared: int,
    carried: Ints,
    steps: Ints,
    numbers: Floats,
    groups: Array,
    links: Array,
    cuts: Floats,
    sets: Array,
) -> Floats:
    """Rows × options: the score of each row of `x` with each option's features after its own.

    The first `shared` steps read no option, so they run once a row, and hand on the registers in
    `carried`. The last register is the answer.
    """
    (rows, known), choices = x.shape, len(options)
    answer, width = steps[-1, 1], 2 * (known + options.shape[1]) + 1
    result = np.empty((rows, choices))
    users, block = (
        _block(rows, answer + width, len(cuts)),
        _block(rows * choices, answer + width, 0),
    )
    common, common_sided = np.empty((users, answer + 1)), np.zeros((users, width))
    registers, sided = np.empty((block, answer + 1)), np.zeros((block, width))
    once, each = steps[:shared], steps[shared:]
    for first in range(0, rows, users):
        count = min(users, rows - first)
        for r in range(count):
            for j in range(known):
                _put(common_sided, r, j, x[first + r, j])
        _execute(common_sided[:count], common[:count], once, numbers, groups, links, cuts, sets)
        for start in range(0, count * choices, block):
            pairs = min(block, count * choices - start)
            for r in range(pairs):
                user, choice = divmod(start + r, choices)
                for j in range(width):
                    sided[r, j] = common_sided[user, j]
                for j in range(options.shape[1]):
                    _put(sided, r, known + j, options[choice, j])
                for j in range(len(carried)):
                    registers[r, index(carried[j])] = common[user, index(carried[j])]
            _execute(sided[:pairs], registers[:pairs], each, numbers, groups, links, cuts, sets)
            for r in range(pairs):
                user, choice = divmod(start + r, choices)
                result[first + user, choice] = registers[r, answer]
    return result


@kernel
def subtree_maxima(feature: Array, child: Array, marks: Ints) -> Ints:
    """For each node, the height of its subtree and then the largest of each mark on its splits."""
    found = np.zeros((len(feature), 1 + marks.shape[1]), np.int64)
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] >= 0:
            for j in range(found.shape[1]):
                below = max(found[child[node], j], found[child[node] + 1, j])
                found[node, j] = max(below, marks[node, j - 1]) if j else below + 1
    return found
