"""The ways to find a policy tree. Each grows on fit rows, and choices are made on select rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from models.arrays import Floats, Ints
from models.errors import InputError
from models.policies.accounts import SPEND, Books, Source, Tilt
from models.policies.filling import Filling
from models.policies.limits import Limit, LimitedSearch, Trial, reach_on
from models.policies.rules import TreeRule
from models.trees.branches import Node, features_of
from models.trees.policy_trees import Search

Method = Literal[
    "threshold",
    "greedy_tree",
    "distill",
    "no_hte_greedy",
    "no_hte_iterative",
    "optimal_tree",
    "guide_explore_exploit",
    "guide_ope",
    "auto",
]
GUIDES = ("guide_explore_exploit", "guide_ope")
_TREE_BISECTIONS = 8
_EXACT_FEATURES = 32
_NEARLY = 0.03
_MIN_SHARE = 0.005
_MIN_ROWS = 10


@dataclass(frozen=True)
class TreeMethod:
    name: Method
    source: Source
    grow: Callable[[Search, int], Node]


_TREES = [
    # `auto` keeps the first unless another is clearly better: its rewards have the least noise.
    TreeMethod("optimal_tree", "predicted", Search.optimal),
    TreeMethod("greedy_tree", "predicted", Search.greedy),
    TreeMethod("distill", "predicted", Search.distilled),
    TreeMethod("optimal_tree", "observed", Search.optimal),
    TreeMethod("no_hte_greedy", "observed", Search.greedy),
    TreeMethod("no_hte_iterative", "observed", Search.rule_list),
]
TREE_METHODS = {method.name: method for method in _TREES} | {
    "guide_explore_exploit": TreeMethod("guide_explore_exploit", "mixed", Search.greedy),
    "guide_ope": TreeMethod("guide_ope", "observed", Search.greedy),
}


@dataclass
class TreeFinder:
    books: Books
    limits: Sequence[Limit]
    max_depth: int
    # For a guide, the arms that other policies give every row: rows × policies.
    guided: Ints | None = None

    @property
    def _arms(self) -> Ints:
        """Of a dose's options, only the bins."""
        return np.flatnonzero(self.books.economics.eligible[: len(self.books.card.arms)])

    @property
    def options(self) -> Ints:
        arms = self._arms
        each_arm = np.broadcast_to(arms, (len(self.books.table.arm), len(arms)))
        return each_arm if self.guided is None else self.guided

    def _by_option(self, account: Floats, rows: Ints) -> Floats:
        if self.guided is None:
            return account[:, self._arms]
        return np.take_along_axis(account, self.guided[rows], axis=1)

    def _search(self, method: TreeMethod, tilt: Tilt) -> Search:
        ledger = self.books.ledger("fit", method.source)
        rewards = self._by_option(ledger.rewards(tilt), ledger.rows)
        if method.name == "guide_explore_exploit":
            # Each row tries one policy. Centring keeps chance differences in counts from deciding.
            drawn = np.random.default_rng(0).integers(rewards.shape[1], size=len(rewards))
            tried = drawn[:, None] == np.arange(rewards.shape[1])
            rewards = tried * (rewards - ledger.sample.mean(rewards[tried]))
        # Observed rewards need rows of every arm in a leaf; the best of noise seems to gain.
        counts = np.bincount(self.books.table.arm[ledger.rows])[: len(self.books.card.arms)]
        rarest = max(counts.min(), 1) / len(ledger.rows)
        least = _MIN_ROWS / (rarest if method.source != "predicted" else 1)
        min_rows = int(max(least, _MIN_SHARE * len(ledger.rows)))
        return Search(self.books.table.bins, ledger.rows, ledger.sample.weight, rewards, min_rows)

    def find(self, method: TreeMethod) -> TreeRule:
        exact: list[Node] = []

        def fit(tilt: Tilt) -> TreeRule:
            search = self._search(method, tilt)
            if exact:
                node = search.optimal_among(features_of(exact[0]), self.max_depth)
            else:
                node = method.grow(search, self.max_depth)
                # A limit takes dozens of searches, and each costs the square of the features.
                if method.name == "optimal_tree" and len(search.bins.sizes) > _EXACT_FEATURES:
                    exact.append(node)
            return TreeRule(self.books, node, self.options)

        if not self.limits:
            return fit(Tilt())
        margins = [limit.margin(self.books, "select") for limit in self.limits]
        # Select rows are honest, but of so many trees one would pass on them by luck.
        reach = reach_on(self.books, self.limits, "development", "select")
        search = LimitedSearch(self.books, self.limits, margins, reach, "fit", method.source)
        search.run(fit, _TREE_BISECTIONS, partial(self._fill, search, method))
        for option in range(self.options.shape[1]):
            search.judge(TreeRule(self.books, option, self.options), Tilt())
        best = search.best()
        if self.limits[0].account is SPEND and search.trials[0].excess[0] > 0:
            best = self._topped_up(search, method, best)
        assert isinstance(best.rule, TreeRule)
        return best.rule

    def _filling(self, search: LimitedSearch, method: TreeMethod, at: int, tilt: Tilt) -> Filling:
        limit, grown = self.limits[at], self._search(method, tilt)
        ledger = self.books.ledger(
            "development", "observed" if limit.account is SPEND else "predicted"
        )
        load = self._by_option(limit.load(ledger, search.margins[at]), ledger.rows)
        followed = (1 - self.books.economics.explore) * ledger.sample.weight / ledger.sample.total
        rewards = np.zeros(load.shape)
        rewards[np.searchsorted(ledger.rows, grown.rows)] = (
            grown.rewards * (grown.weight / grown.weight.sum())[:, None]
        )
        return Filling(
            grown.bins,
            ledger.rows,
            rewards,
            load * followed[:, None],
            self.max_depth,
            grown.min_rows,
        )

    def _edited(
        self, search: LimitedSearch, filling: Filling, trial: Trial, least: float, most: float
    ) -> tuple[float, Trial]:
        assert isinstance(trial.rule, TreeRule)
        gain, node = filling.edited(trial.rule.node, least, most)
        return gain, search.judge(TreeRule(self.books, node, self.options), trial.tilt)

    def _fill(
        self, search: LimitedSearch, method: TreeMethod, at: int, within: Trial, over: Trial
    ) -> Trial:
        """Edit the trees on either side of a limit so that they just meet it, and take the best."""
        # The other limits' penalties stay; this one is now kept to directly.
        account = self.limits[at].account
        others = {name: p for name, p in within.tilt.per_unit.items() if name != account}
        tilt = Tilt(others, within.tilt.per_head * (account is SPEND))
        filling, found = self._filling(search, method, at, tilt), [within]
        for trial in (within, over):
            for _ in range(3):
                was_within = trial.excess[at] <= 0
                gain, trial = self._edited(search, filling, trial, -np.inf, -trial.excess[at])
                found.append(trial)
                if gain == -np.inf or (was_within and gain <= 0):
                    break
        return max(found, key=lambda trial: (trial.excess[at] <= 0, search.worth(trial.rule, tilt)))

    def _topped_up(self, search: LimitedSearch, method: TreeMethod, best: Trial) -> Trial:
        """A binding budget is used up if that loses next to nothing: noise can stop a cut short."""
        near = _NEARLY * self.limits[0].bound
        if -best.excess[0] <= near:
            return best
        filling, found = self._filling(search, method, 0, Tilt()), []
        # A bin can be too large a step. Then one cut goes too far either way, and another makes up.
        for least, most in ((0.0, 0.0), (near, 8 * near), (-8 * near, -near)):
            start = self._edited(search, filling, best, least, most)[1] if least else best
            unspent = -start.excess[0]
            found.append(self._edited(search, filling, start, unspent - near, unspent)[1])
        fuller = [trial for trial in found if trial.allowed and -trial.excess[0] <= near]
        top, worth = (
            max(fuller, key=lambda t: search.worth(t.rule), default=best),
            search.worth(best.rule),
        )
        return top if search.worth(top.rule) > worth - _NEARLY * abs(worth) else best

    def auto(self) -> tuple[TreeRule, TreeMethod, list[dict[str, object]]]:
        found, refusals = [], []
        for method in _TREES:
            try:
                found.append((self.find(method), method))
            except InputError as refusal:
                refusals.append(refusal)
        if not found:
            raise refusals[0]
        ledger = self.books.ledger("select", "observed")
        gains = [ledger.realised(ledger.gain, rule.arms("select")) for rule, _ in found]
        leads = [ledger.sample.estimate(gain - gains[0]) for gain in gains]
        best = int(np.argmax([lead.value - lead.error for lead in leads]))
        tried: list[dict[str, object]] = [
            {
                "method": method.name,
                "rewards": method.source,
                "select_value": ledger.sample.mean(gain),
            }
            for (_, method), gain in zip(found, gains, strict=True)
        ]
        return *found[best], tried
