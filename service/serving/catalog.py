"""The models in memory. A lookup asks no database, and a moved alias swaps one model whole."""

import asyncio
import logging

import numpy as np

from models.decision import best_arms
from models.errors import InputError
from models.scorers.nodes import ScorerError
from models.scorers.program import warm_up
from service.installation import Installation
from service.registry import store
from service.registry.references import LIVE, Reference, parse_reference
from service.registry.stored_models import find_model
from service.serving.served import ServedModel

# A reference, an outcome and a learner, as a request gives them.
Wanted = tuple[str, str | None, str | None]
log = logging.getLogger(__name__)


class Catalog:
    def __init__(self, installation: Installation) -> None:
        self._database = installation.database
        self._capacity = installation.settings.model_memory
        self._loaded: dict[Wanted, ServedModel] = {}
        self._damaged: set[str] = set()
        self._loading = asyncio.Lock()
        self._refreshing = asyncio.Lock()
        self._clock = 0

    async def get(self, wanted: Wanted) -> ServedModel:
        model = self._loaded.get(wanted)
        if model is None:
            async with self._loading:
                model = self._loaded.get(wanted) or await asyncio.to_thread(
                    self._load, wanted, [*self._loaded.values()]
                )
                self._keep(wanted, model)
        self._clock = model.last_used = self._clock + 1
        return model

    async def start(self) -> None:
        """Compile the kernels and load the live models, so that no request pays for either."""
        warm_up()
        best_arms(np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((1, 3)), 0.0, 1.0)
        for kind, name, alias in await asyncio.to_thread(self._targets):
            if (kind, alias) == ("model", LIVE) and self._bytes() < self._capacity / 2:
                try:
                    await self.get((name, None, None))
                except ScorerError:
                    log.exception("cannot load a live model", extra={"fields": {"model": name}})

    async def refresh(self) -> None:
        async with self._refreshing:
            # Only what was loaded before the aliases are read can be judged by them.
            loaded = dict(self._loaded)
            targets = await asyncio.to_thread(self._targets)
            for wanted, old in loaded.items():
                target = targets.get(parse_reference("model", wanted[0]))
                if target != old.version_id and target not in self._damaged:
                    await self._replace(wanted, target)

    async def _replace(self, wanted: Wanted, target: str | None) -> None:
        try:
            self._keep(
                wanted, await asyncio.to_thread(self._load, wanted, [*self._loaded.values()])
            )
        except InputError:
            # The alias is gone, or its new version lacks this outcome or learner.
            self._loaded.pop(wanted, None)
        except ScorerError:
            self._damaged.add(str(target))
            log.exception(
                "cannot load a version; the one before serves on",
                extra={"fields": {"model": wanted[0]}},
            )

    def _targets(self) -> dict[Reference, str]:
        with self._database.read() as connection:
            return store.current_targets(connection)

    def _load(self, wanted: Wanted, loaded: list[ServedModel]) -> ServedModel:
        with self._database.read() as connection:
            stored = find_model(connection, parse_reference("model", wanted[0]))
            outcome = stored.outcome(wanted[1])
            candidate = stored.candidate(outcome, wanted[2])
            for model in loaded:
                if (model.version_id, model.outcome, model.candidate) == (
                    stored.id,
                    outcome,
                    candidate,
                ):
                    return model
            return ServedModel(connection, stored, outcome, candidate)

    def _bytes(self) -> int:
        return sum(model.nbytes for model in set(self._loaded.values()))

    def _keep(self, wanted: Wanted, model: ServedModel) -> None:
        self._loaded[wanted] = model
        self._clock = model.last_used = self._clock + 1
        while self._bytes() > max(self._capacity, model.nbytes):
            oldest = min(self._loaded.values(), key=lambda model: model.last_used)
            self._loaded = {key: kept for key, kept in self._loaded.items() if kept is not oldest}
