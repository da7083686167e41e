"""A linear model that grows curves, then products of two features, where its residuals ask."""

import numpy as np
from scipy.special import chdtrc

from models.arrays import Floats, Ints
from models.regression.design import Columns
from models.regression.glm import CROSSED, CURVED, Regression, Solution, Term, linear_term
from models.regression.names import LinkName
from models.regression.task import Task
from models.scorers.algebra import product
from models.scorers.nodes import Scorer

_MAX_CURVES = 14
_MAX_PRODUCTS = 12
_LEADING_COLUMNS = 10


class _Screen:
    """Score tests for new columns, on those training rows that are in the design's sample."""

    def __init__(self, task: Task, regression: Regression, solution: Solution) -> None:
        self.arms = task.arms
        pull = np.zeros((len(task.weight), self.arms), np.float32)
        pull[regression.rows, regression.arm] = solution.pull
        self.pull = pull[task.design.sample]

    def statistics(self, columns: Columns, factor: Columns | float = 1.0) -> Floats:
        """χ² for each column (times `factor`): shared by the arms, and summed over them."""
        pull = self.pull * factor
        sums, squares = pull.T @ columns, (pull**2).T @ columns**2 + 1e-30
        shared = sums.sum(axis=0) ** 2 / squares.sum(axis=0)
        return np.stack([shared, (sums**2 / squares).sum(axis=0)], dtype=np.float64)

    def p_values(self, statistics: Floats, columns: int = 1) -> Floats:
        shared, apart = statistics
        return np.asarray(np.minimum(chdtrc(columns, shared), chdtrc(columns * self.arms, apart)))


def _best(p_values: Floats, threshold: float, most: int) -> Ints:
    order = np.argsort(p_values, kind="stable")[:most]
    return order[p_values[order] < threshold]


def _curves(
    task: Task, regression: Regression, solution: Solution, terms: list[Term]
) -> list[Term]:
    design, screen = task.design, _Screen(task, regression, solution)
    ends = np.cumsum([curve.width for curve in design.curves], dtype=int)
    present = {term.scorer for term in terms}
    p_values = np.ones(len(design.curves))
    by_curve = np.split(screen.statistics(design.sample_curves), ends, axis=1)
    for at, (curve, statistics) in enumerate(zip(design.curves, by_curve, strict=False)):
        if curve not in present:
            # A gentle bend shows in the first column, and a step in all of them.
            whole = screen.p_values(statistics.sum(axis=1), curve.width)
            p_values[at] = min(screen.p_values(statistics[:, 0]), whole)
    chosen = _best(p_values, min(0.01, 0.1 / max(len(p_values), 1)), _MAX_CURVES)
    return [
        Term(curve, design.curve_values(curve)[regression.rows], CURVED, np.zeros(curve.width, int))
        for curve in (design.curves[at] for at in chosen)
    ]


def _products(
    task: Task, regression: Regression, solution: Solution, terms: list[Term]
) -> list[Term]:
    design, screen = task.design, _Screen(task, regression, solution)
    sample, feature = design.matrix[design.sample], design.linear.feature
    strength = np.abs(solution.coefficients[1 : 1 + len(feature)]).max(axis=1)
    leading = np.argsort(-strength, kind="stable")[:_LEADING_COLUMNS]
    p_values = np.stack(
        [screen.p_values(screen.statistics(sample, sample[:, [a]])) for a in leading]
    )
    p_values[feature[leading, None] == feature] = 1
    for rank, column in enumerate(leading):
        p_values[rank + 1 :, column] = 1
    chosen = _best(p_values.ravel(), min(0.01, 0.1 / p_values.size), _MAX_PRODUCTS)
    if not len(chosen):
        return []
    left, right = leading[chosen // len(feature)], chosen % len(feature)
    scorer = product(design.linear_columns(left), design.linear_columns(right))
    values = terms[0].values[:, left] * terms[0].values[:, right]
    return [Term(scorer, values, CROSSED, np.arange(len(chosen)))]


def fit_spline(task: Task, link: LinkName) -> list[Scorer]:
    fits = []
    for k in range(len(task.labels)):
        regression = Regression(task, k, link)
        terms = [linear_term(task, regression.rows)]
        solution = regression.solve(terms)
        # With the larger shapes out of the residuals, fainter curves show.
        for grow in (_curves, _products, _curves):
            if added := grow(task, regression, solution, terms):
                terms += added
                solution = regression.solve(terms, solution.coefficients)
        fits.append(solution.scorer)
    return fits
