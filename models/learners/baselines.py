"""The two models that any other has to beat."""

import numpy as np

from models.learners.params import NoParams
from models.learners.study import Learnt, Nuisances, Study
from models.scorers.algebra import constant


def zero(study: Study, nuisances: Nuisances, params: NoParams) -> Learnt:
    return Learnt([constant(np.zeros(nuisances.scores.shape[1]))] * (study.split.folds + 1))


def constant_effect(study: Study, nuisances: Nuisances, params: NoParams) -> Learnt:
    weights = [study.problem.sample.weight * rows for rows in study.split.training_sets]
    return Learnt([constant(weight @ nuisances.scores / weight.sum()) for weight in weights])
