"""A policy from its terms: found, valued, put into words, and made ready to serve."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from models.arrays import Ints
from models.card import BASELINE, SELECTED, TIE_BREAK
from models.errors import InputError, Notice, shown
from models.policies.accounts import SPEND, Books, Tilt
from models.policies.limits import Limit
from models.policies.methods import TREE_METHODS, Method, TreeFinder
from models.policies.rules import TreeRule
from models.policies.threshold import BlackBox
from models.policies.valuation import guardrail_checks, spend_curve, valuation
from models.scorers.algebra import affine, combine, link, product, side_by_side
from models.scorers.nodes import Curve, Scorer
from models.trees.branches import Node, grafted, leaves, merged, node_scorer, rows_in
from models.trees.wording import conditions_of, in_words


@dataclass(frozen=True)
class Guided:
    """An existing policy, for a guide to choose among."""

    name: str
    arms: Ints  # for every row of the held-out table
    preference: Scorer
    tree: Node | None


@dataclass(frozen=True)
class Policy:
    books: Books
    rule: BlackBox | TreeRule
    guided: Sequence[Guided]
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def tree(self) -> Node | None:
        """With arms for labels, if the whole policy can be told as one tree."""
        if isinstance(self.rule, BlackBox):
            return None
        subtrees = [g.tree for g in self.guided] or self.rule.options[0].tolist()
        if any(subtrees[label] is None for _, label in leaves(self.rule.node)):
            return None
        return merged(grafted(self.rule.node, [subtree or 0 for subtree in subtrees]))

    def held_out_arms(self) -> Ints:
        arms, report = np.empty(len(self.books.table.arm), np.int64), self.books.table.report
        arms[~report], arms[report] = self.rule.arms("development"), self.rule.arms("report")
        return arms


def find_policy(
    books: Books,
    method: Method,
    limits: Sequence[Limit],
    max_depth: int,
    guided: Sequence[Guided] = (),
) -> Policy:
    about: dict[str, Any] = {"method": method}
    rule: BlackBox | TreeRule
    rule = black_box = BlackBox(books, limits)
    if method != "threshold":
        options = np.column_stack([policy.arms for policy in guided]) if guided else None
        finder = TreeFinder(books, limits, max_depth, options)
        if method == "auto":
            rule, chosen, about["tried"] = finder.auto()
            about["method"] = chosen.name
        else:
            rule = finder.find(TREE_METHODS[method])
    arms = rule.arms("report")
    try:
        black_box_arms = black_box.arms("report")
    except InputError:
        # A tree can meet a limit that the model's predictions cannot.
        black_box_arms = None
    policy = Policy(books, rule, guided, about)
    policy.report.update(
        valuation(books, arms, black_box_arms),
        rules=_rules(policy),
        guardrails=guardrail_checks(books, limits, arms),
        spend_curve=spend_curve(books),
    )
    policy.report["warnings"] = [asdict(notice) for notice in _notices(policy, limits)]
    return policy


def _notices(policy: Policy, limits: Sequence[Limit]) -> list[Notice]:
    notices = [
        Notice(
            "guardrail_contradicted",
            f"The report rows show the guardrail on {shown(check['outcome'])} broken.",
        )
        for check in policy.report["guardrails"]
        if check["contradicted"]
    ]
    ledger = policy.books.ledger("development", "observed")
    unlimited = ledger.mean(ledger.account(SPEND), BlackBox(policy.books, ()).arms("development"))
    for limit in limits:
        if limit.account is SPEND and limit.bound < unlimited:
            spent = ledger.mean(ledger.account(SPEND), policy.rule.arms("development"))
            if spent < 0.95 * limit.bound:
                detail = (
                    f"The policy spends {spent:.4g} of the budget of {limit.bound:g}: no finer cut "
                    "that it can make would pay and stay within the limits."
                )
                notices.append(Notice("budget_unspent", detail))
    return notices


def _rules(policy: Policy) -> list[dict[str, Any]]:
    """No two rules of a tree overlap, so their order means nothing."""
    table, card = policy.books.table, policy.books.card
    if isinstance(policy.rule, BlackBox):
        return []
    tree = policy.tree
    actions = [{k: v for k, v in o._asdict().items() if v is not None} for o in card.options]
    if tree is None:
        tree, actions = policy.rule.node, [{"policy": guided.name} for guided in policy.guided]
    rules = []
    for box, label in leaves(tree):
        if (conditions := conditions_of(box, table.bins, card.features)) is not None:
            share = (
                table.sample.weight[rows_in(box, table.bins, np.arange(len(table.arm)))].sum()
                / table.sample.total
            )
            rules.append(
                {
                    "rule": in_words(conditions),
                    "conditions": conditions,
                    **actions[label],
                    "share": share,
                }
            )
    return rules


@dataclass(frozen=True)
class PolicyScorers:
    """A user gets the eligible arm of highest preference; of equals, the first."""

    preference: Scorer  # a column for each arm
    effects: Scorer  # on the first outcome in `values`, for each treated arm
    gain: Scorer  # likewise


def policy_scorers(policy: Policy, stored: Mapping[tuple[str, str], Scorer]) -> PolicyScorers:
    """`stored` has the model's scorers, by outcome and name."""
    books, rule = policy.books, policy.rule
    economics, arms = books.economics, len(books.card.options)
    same, across = np.eye(arms - 1), np.ones((1, arms - 1))
    level = combine(
        [
            (stored[economics.redeemed, BASELINE], across),
            (stored[economics.redeemed, SELECTED], same),
        ]
    )
    held = link(level, Curve.IDENTITY, *books.bounds(economics.redeemed))
    spend = affine(held, np.diag(economics.redemption[1:]), economics.cost[1:])

    def rewards(tilt: Tilt) -> Scorer:
        accounts = tilt.weights(economics).items()
        return combine(
            [(spend if n is None else stored[n, SELECTED], w * same) for n, w in accounts],
            -tilt.per_head,
        )

    preference: Scorer
    if isinstance(rule, BlackBox):
        tie_break = stored[books.card.outcomes[0].name, TIE_BREAK]
        terms = [(rewards(rule.served.tilt), same), (tie_break, rule.served.jitter * across)]
        # An ineligible arm stays at 0, where the control wins.
        allowed = np.diag(1.0 * economics.eligible)[1:]
        preference = affine(combine(terms), allowed)
    else:
        preference = _tree_preference(policy, rule)
    return PolicyScorers(
        preference, stored[next(iter(economics.values)), SELECTED], rewards(Tilt())
    )


def _tree_preference(policy: Policy, rule: TreeRule) -> Scorer:
    bins, arms = policy.books.table.bins, len(policy.books.card.options)
    if (tree := policy.tree) is not None:
        return node_scorer(tree, bins, np.eye(arms))
    chosen = node_scorer(rule.node, bins, np.eye(len(policy.guided)))
    spread = affine(chosen, np.repeat(np.eye(len(policy.guided)), arms, axis=1))
    masked = product(spread, side_by_side([guided.preference for guided in policy.guided]))
    return affine(masked, np.tile(np.eye(arms), (len(policy.guided), 1)))
