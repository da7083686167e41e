"""A model's candidate or a policy, compiled and ready to answer."""

from sqlalchemy import Connection

from models.card import BASELINE, PREDICTIONS, OutcomeCard
from models.encoding.features import RowEncoder
from models.scorers.algebra import side_by_side
from models.scorers.program import Program
from service.policies.stored_policies import StoredPolicy
from service.registry.stored_models import StoredModel


class ServedModel:
    def __init__(
        self, connection: Connection, stored: StoredModel, outcome: OutcomeCard, candidate: str
    ) -> None:
        self.version_id, self.candidate, self.outcome = stored.id, candidate, outcome
        self.name, self.arms = stored.name, stored.card.arms
        self.heading = {"model": stored.name, "version": stored.version, "outcome": outcome.name}
        self.encoder = RowEncoder(stored.card.features)
        scorers = stored.scorers(connection, outcome.name, candidate)
        scorers[BASELINE] = stored.scorers(connection, outcome.name, BASELINE)[PREDICTIONS]
        self.programs = {
            name: Program(scorer, len(stored.card.features)) for name, scorer in scorers.items()
        }
        self.nbytes = sum(program.nbytes for program in self.programs.values())
        self.last_used = 0


class ServedPolicy:
    def __init__(self, connection: Connection, stored: StoredPolicy) -> None:
        self.version_id, self.card = stored.id, stored.card
        self.name, self.arms = stored.card.model, stored.card.arms
        self.heading = {
            "policy": stored.name,
            "policy_version": stored.version,
            "model": stored.card.model,
            "version": stored.card.model_version,
            "outcome": stored.card.outcome,
        }
        self.encoder = RowEncoder(stored.card.features)
        scorers = stored.scorers(connection)
        # One program, so that the model which all three parts share runs once.
        together = side_by_side([scorers.preference, scorers.effects, scorers.gain])
        self.program = Program(together, len(stored.card.features))
        self.nbytes = self.program.nbytes
        self.last_used = 0


Served = ServedModel | ServedPolicy
