"""A live policy's results: what it did, what that earned, and what another would have earned."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from models.arrays import Floats
from models.card import BASELINE, PREDICTIONS, SELECTED
from models.decision import policy_arms
from models.encoding.columns import encode_table
from models.errors import InputError, Notice, listed
from models.evaluation.drift import Drift
from models.inference import Sample
from models.policies.logged import MIN_CONTROLS, Reading
from models.scorers.algebra import side_by_side
from models.scorers.program import Program
from service.installation import Installation
from service.loop.draws import Draws, Logs
from service.loop.outcomes import as_moment
from service.policies.specs import PolicySpec
from service.policies.stored_policies import StoredPolicy
from service.registry import store
from service.registry.references import Reference
from service.registry.stored_models import find_model
from service.serving.served import ServedPolicy

_GAIN, _CHALLENGER = ("gain", None), ("challenger", None)
_NO_EXPLORATION = (
    "This version does not explore, so nothing shows what its users would have done otherwise. "
    "Make one with `explore` above 0."
)


class _Challenger:
    """Another policy's probabilities on the logged users, among the options open to each."""

    def __init__(self, connection: Connection, stored: StoredPolicy, live: StoredPolicy) -> None:
        self.served, card = ServedPolicy(connection, stored), stored.card
        logged = {feature.name for feature in live.card.features}
        if lacking := [feature.name for feature in card.features if feature.name not in logged]:
            detail = f"The challenger needs the features {listed(lacking)}, which were not logged."
            raise InputError("missing_feature", detail)
        tried = [o for o, used in zip(live.card.options, live.card.eligible, strict=True) if used]
        used = (o for o, eligible in zip(card.options, card.eligible, strict=True) if eligible)
        if untried := [option.label for option in used if option not in tried]:
            detail = (
                f"The challenger can give {listed(untried)}, which the logged version never does."
            )
            raise InputError("no_overlap", detail)
        self.to_live = np.array(
            [[o == other for other in live.card.options] for o in card.options], float
        )

    def chances(self, draws: Draws) -> Floats:
        card = self.served.card
        encoded = encode_table(card.features, draws.features)
        for error in encoded.errors.values():
            raise error
        allowed = (draws.chances > 0) @ self.to_live.T * card.eligible
        # The chances are the same whatever is drawn.
        outputs, words = self.served.program(encoded.x), bytes(16 * len(allowed))
        _, _, chances = policy_arms(outputs, allowed, card.explore, np.frombuffer(words, np.uint64))
        return np.asarray(chances @ self.to_live)


class _Tally:
    def __init__(
        self,
        installation: Installation,
        connection: Connection,
        policy: StoredPolicy,
        challenger: StoredPolicy | None,
    ) -> None:
        self.card = card = policy.card
        model = find_model(connection, Reference("model", card.model, card.model_version))
        spec = store.find_version(
            connection, Reference("policy", policy.name, policy.version), "spec"
        )
        self.economics = PolicySpec.model_validate(spec["spec"]).economics(model)
        self.programs = {}
        for outcome in model.card.outcomes:
            baseline, selected = (
                model.scorers(connection, outcome.name, name)[PREDICTIONS]
                for name in (BASELINE, SELECTED)
            )
            both = side_by_side([baseline, model.card.effects(selected, outcome)])
            self.programs[outcome] = Program(both, len(card.features))
        self.challenger = challenger and _Challenger(connection, challenger, policy)
        self.drift = Drift(model.held_out(installation.storage), card.features)
        self.choices, self.mature_choices = np.zeros((2, len(card.options)))
        self.spend = self.predicted_gain = 0.0
        self.silent_outcomes = [*card.outcomes]
        self.readings: defaultdict[tuple[str, str | None], list[Reading]] = defaultdict(list)
        self.units = [pl.Series([], dtype=pl.UInt64)]

    def add(self, draws: Draws) -> None:
        economics, mature, own = (
            self.economics,
            draws.mature,
            (np.arange(len(draws.choice)), draws.choice),
        )
        fills = np.array([feature.fill for feature in self.card.features], np.float64)
        x, levels = np.where(np.isnan(draws.x), fills, draws.x), {}
        for outcome, program in self.programs.items():
            levels[outcome.name] = found = program(x)
            found[:, 1:] += found[:, :1]
            if outcome.name == economics.redeemed:
                spend = economics.cost + economics.redemption * np.clip(found, *outcome.bounds)
        gains = sum(worth * levels[name] for name, worth in economics.values.items()) - spend
        paid = (
            economics.cost[draws.choice]
            + economics.redemption[draws.choice] * draws.outcomes[economics.redeemed]
        )
        earned = (
            sum(worth * draws.outcomes[name] for name, worth in economics.values.items()) - paid
        )

        self.drift.add(draws.x)
        self.silent_outcomes = [o for o in self.silent_outcomes if not draws.outcomes[o].any()]
        self.choices += np.bincount(draws.choice, minlength=len(self.choices))
        self.mature_choices += np.bincount(draws.choice[mature], minlength=len(self.choices))
        self.spend += float(np.where(mature, paid, spend[own]).sum())
        self.predicted_gain += float(np.sum(draws.chances * (gains - gains[:, :1])))
        self.units.append(draws.users.fill_null(draws.ids).filter(pl.Series(mature)).hash())
        accounts = {_GAIN: (draws.chances, gains, earned)} | {
            ("effect", name): (draws.chances, levels[name], draws.outcomes[name]) for name in levels
        }
        if self.challenger and self.card.explore:
            accounts[_CHALLENGER] = self.challenger.chances(draws), gains, earned
        for key, (target, predicted, seen) in accounts.items():
            self.readings[key].append(
                Reading.of(target, draws.chances, draws.choice, predicted, seen)[mature]
            )

    def why_unknown(self) -> str | None:
        if not self.card.explore:
            return _NO_EXPLORATION
        if not self.mature_choices.any():
            return "No draw is mature yet: none has a window that ends before `complete_through`."
        if self.mature_choices[0] < MIN_CONTROLS:
            count = int(self.mature_choices[0])
            return f"Only {count} mature draws had the control, and {MIN_CONTROLS} are needed."
        return None

    def realised(self) -> tuple[dict[str, Any], list[Notice]]:
        units = np.unique(pl.concat(self.units).to_numpy(), return_inverse=True)[1]
        sample = Sample(np.ones(len(units)), units)
        readings = {key: Reading.joined(parts) for key, parts in self.readings.items()}
        gain, gap = readings[_GAIN], readings[_GAIN].over_prediction(sample)
        found: dict[str, Any] = {
            "predicted_gain": sample.mean(gain.predicted),
            "realised_gain": gain.realised(sample).as_json(),
            "over_prediction": gap.as_json(),
            "effects": {
                name: reading.realised(sample).as_json()
                | {"predicted": sample.mean(reading.predicted)}
                for (_, name), reading in readings.items()
                if name is not None
            },
        }
        if other := readings.get(_CHALLENGER):
            lead = sample.estimate(other.scores - gain.scores)
            found["challenger"] = {
                "value": other.realised(sample).as_json(),
                "lead": lead.as_json(),
            }
        notices = []
        if self.silent_outcomes:
            detail = (
                f"No draw has any {listed(self.silent_outcomes)}, so it counts as 0 throughout. If "
                "the feed leaves it out, the figures that rest on it are wrong."
            )
            notices.append(Notice("outcome_never_reported", detail))
        if gap.interval()[1] < 0:
            detail = "The policy earns clearly less than its model predicts. Retrain on its logs."
            notices.append(Notice("gain_below_prediction", detail))
        return found, notices


def results(
    installation: Installation, policy: StoredPolicy, challenger: StoredPolicy | None, since: float
) -> dict[str, Any]:
    with installation.database.snapshot() as connection:
        logs, tally = (
            Logs(connection, policy, since),
            _Tally(installation, connection, policy, challenger),
        )
        for draws in logs.batches():
            tally.add(draws)
        unmatched = logs.unmatched()
    count, reason, drift = tally.choices.sum(), tally.why_unknown(), tally.drift.by_feature()
    found, notices = ({}, list[Notice]()) if reason else tally.realised()
    if drifted := [line["feature"] for line in drift if line["drifted"]]:
        notices.append(Notice("drift", f"Users now differ from training's in {listed(drifted)}."))
    if challenger:
        found["challenger"] = {"name": challenger.name, "version": challenger.version} | found.get(
            "challenger", {}
        )

    def per_draw(total: float) -> float | None:
        return total / count if count else None

    shares = zip(policy.card.options, tally.choices.tolist(), strict=True)
    return {
        "name": policy.name,
        "version": policy.version,
        "draws": int(count),
        "mature_draws": int(tally.mature_choices.sum()),
        "complete_through": as_moment(logs.complete_through),
        "unmatched_outcomes": unmatched,
        "treated_share": per_draw(tally.choices[1:].sum()),
        "shares": {option.label: per_draw(chosen) for option, chosen in shares},
        "spend": per_draw(tally.spend),
        "total_spend": tally.spend,
        "predicted_gain": per_draw(tally.predicted_gain),
        "reason": reason,
        "drift": drift,
        "warnings": [asdict(notice) for notice in notices],
    } | found
