"""Compiles a scorer into flat arrays, so that scoring it is a single call into the kernel."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from models.arrays import Array, Floats
from models.scorers import machine
from models.scorers.nodes import (
    MISSING_CODE,
    Basis,
    Kernel,
    Linear,
    Link,
    LittleBags,
    Product,
    Scorer,
    ScorerError,
    Trees,
    in_order,
)
from models.threads import available_cores, thread_map

_WORTH_SHARING = 2e7  # operations: about 15 ms


class _Pool:
    """Arrays laid end to end."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.parts: list[Array] = [np.empty(0, dtype)]
        self.size = 0

    def add(self, *arrays: ArrayLike) -> int:
        start = self.size
        for array in arrays:
            self.parts.append(np.asarray(array, self.parts[0].dtype).ravel())
            self.size += len(self.parts[-1])
        return start

    def joined(self) -> Array:
        return np.concatenate(self.parts)


class _Compiler:
    def __init__(self, features: int) -> None:
        self.features = features
        self.steps: list[tuple[int, ...]] = []
        self.register: dict[Scorer, int] = {}
        self.registers = 0
        self.operations = 0.0
        self.numbers, self.cuts = _Pool(np.float64), _Pool(np.float64)
        self.groups, self.links = _Pool(np.uint32), _Pool(np.uint32)
        self.sets = _Pool(np.uint64)

    def add(self, node: Scorer) -> None:
        target, width = self.registers, node.width
        self.register[node] = target
        self.registers += width
        sources = [(self.register[part], part.width) for part in node.inputs]

        def emit(
            operation: int, source: tuple[int, int], option: int, cost: float, *table: ArrayLike
        ) -> None:
            self.steps.append((operation, target, width, *source, option, self.numbers.add(*table)))
            self.operations += cost

        # Costs are in steps down a tree; vector arithmetic does about eight products in that time.
        match node:
            case Basis():
                self._check_features(node.feature, 0)
                fields = (node.feature, node.kind, node.low, node.high, node.center, node.scale)
                emit(machine.BASIS, (0, 0), 0, 2 * width, np.column_stack(fields))
            case Trees():
                self._check_features(node.feature, -1)
                groups, cost = self._lay_out(node)
                leaf_width = node.values.shape[1]
                span = (self.groups.add(groups), groups.size)
                emit(machine.TREES, span, leaf_width, cost, node.values, np.zeros(leaf_width))
            case Linear():
                emit(machine.FILL, (0, 0), 0, 1, node.bias)
                ends = np.cumsum([size for _, size in sources], dtype=int)
                for source, weights in zip(sources, np.split(node.weights, ends), strict=False):
                    emit(machine.ADD, source, 0, weights.size / (8 if width >= 8 else 1), weights)
            case Link():
                emit(machine.LINK, sources[0], node.curve, 6 * width, [node.low, node.high])
            case Product():
                emit(machine.PRODUCT, sources[0], sources[1][0], width, [node.divide])
            case Kernel():
                cost = node.centers.size / 8 + 6 * width
                emit(machine.KERNEL, sources[0], 0, cost, node.scale, node.centers)
            case LittleBags():
                emit(machine.LITTLE_BAGS, sources[0], node.group, 2 * sources[0][1])

    def _check_features(self, feature: Array, lowest: int) -> None:
        if np.any((feature < lowest) | (feature >= self.features)):
            raise ScorerError(f"The scorer reads a feature beyond the {self.features} given.")

    def _lay_out(self, trees: Trees) -> tuple[Array, float]:
        """Add the nodes, and return the trees in groups of like depth with their cost."""
        first, count = self.cuts.size, len(trees.feature)
        leaf, by_set = trees.feature < 0, trees.category_set >= 0
        feature, left = trees.feature.astype(np.int64), trees.missing_left.astype(bool)
        sided = 2 * self.features + 1
        column = np.where(by_set, sided + feature, np.where(left, feature, self.features + feature))
        child = first + np.where(leaf, np.arange(count), trees.child)
        value = np.where(leaf, trees.child.astype(np.int64) * trees.values.shape[1], 0)
        self.links.add(np.column_stack([np.where(leaf, 0, column), child, value]))

        # The stand-in for a missing value, +∞, must be above every threshold.
        cuts = np.minimum(trees.threshold, np.finfo(np.float64).max)
        sets = trees.sets[trees.category_set[by_set]].astype(np.uint64)
        missing_bit = np.uint64(1) << np.uint64(MISSING_CODE % 64)
        sets[:, -1] = np.where(left[by_set], sets[:, -1] | missing_bit, sets[:, -1] & ~missing_bit)
        cuts[by_set] = self.sets.add(sets) // sets.shape[1] + np.arange(len(sets))
        self.cuts.add(np.where(leaf, np.inf, cuts))

        # One more leaf, worth nothing, fills the last group.
        self.links.add([0, first + count, trees.values.size])
        self.cuts.add([np.inf])
        summaries = machine.subtree_summaries(
            feature, trees.child.astype(np.int64), trees.category_set.astype(np.int64)
        )
        height, categorical = (summary[trees.root] for summary in summaries)
        order = np.lexsort((height, categorical))

        def lanes(per_tree: Array, filler: int) -> Array:
            spare = np.full(-len(order) % machine.LANES, filler)
            return np.concatenate([per_tree[order], spare]).reshape(-1, machine.LANES)

        depth = lanes(height, 0).max(axis=1)
        parts = [depth, lanes(categorical, 0).max(axis=1), first + lanes(trees.root, count)]
        cost = machine.LANES * float(np.sum(depth + trees.values.shape[1]))
        return np.column_stack([*parts, lanes(trees.column, 0)]), cost


class Program:
    """A scorer, ready to run on rows of `features` encoded values."""

    def __init__(self, scorer: Scorer, features: int) -> None:
        compiler = _Compiler(features)
        for node in in_order(scorer):
            compiler.add(node)
        self.features = features
        self.operations = compiler.operations
        self._arrays = (
            np.array(compiler.steps, np.int64),
            compiler.numbers.joined(),
            compiler.groups.joined(),
            compiler.links.joined().reshape(-1, 3),
            compiler.cuts.joined(),
            compiler.sets.joined(),
        )
        self.nbytes = sum(array.nbytes for array in self._arrays)

    def __call__(self, x: Floats) -> Floats:
        if x.shape[1] < self.features:
            raise ScorerError(f"Rows have {x.shape[1]} features; {self.features} are needed.")
        # One type of array, so that no request pays for compiling for another.
        if x.shape[1] > self.features or x.dtype != np.float64 or not x.flags.carray:
            x = np.array(x[:, : self.features], np.float64, order="C")
        return machine.run(x, *self._arrays)


def predict(scorer: Scorer, x: Floats) -> Floats:
    """On every core, if there is enough to do."""
    program = Program(scorer, x.shape[1])
    if program.operations * len(x) < _WORTH_SHARING:
        return program(x)
    return np.concatenate(thread_map(program, np.array_split(x, 2 * available_cores())))


def warm_up() -> None:
    """Compile the kernels, or load them from the disk cache."""
    predict(Linear(np.empty((0, 1)), np.zeros(1)), np.zeros((1, 1)))
    machine.subtree_summaries(*np.full((3, 1), -1))
