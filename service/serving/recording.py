"""Hands a policy's decisions to the log, with the features as they were given."""

import time
from collections.abc import Container, Mapping, Sequence

import numpy as np
import orjson

from models.arrays import Floats
from models.encoding.features import Feature, is_blank
from models.encoding.values import label
from service.serving.answerers import Answerer, PolicyDecisions, Scored, UserIds


def _as_given(
    features: Sequence[Feature], row: Floats, given: Mapping[str, object]
) -> tuple[Floats, str | None]:
    """Undo what the encoder filled in, and keep the categories that it did not know."""
    row, unseen = row.copy(), {}
    for j, feature in enumerate(features):
        value = given[feature.name]
        if is_blank(value) or value != value:
            row[j] = np.nan
        elif feature.type == "category" and np.isnan(feature.reader(text=False)(value)):
            row[j], unseen[feature.name] = np.nan, label(value)
    return row, orjson.dumps(unseen).decode() if unseen else None


def log_decisions(
    answerer: Answerer,
    x: Floats,
    users: UserIds,
    scored: Scored,
    altered: Mapping[int, Mapping[str, object]],
    failed: Container[int] = (),
) -> None:
    """`altered` has the features of the rows that were encoded with a warning."""
    if not isinstance(answerer, PolicyDecisions) or (record := answerer.record) is None:
        return
    assert scored.decision_id is not None
    assert scored.option is not None
    assert scored.chances is not None
    served, now = answerer.served, time.time()
    for at, choice in enumerate(scored.option.tolist()):
        if at in failed:
            continue
        row, unseen = x[at], None
        if at in altered:
            row, unseen = _as_given(served.card.features, row, altered[at])
        numbers = scored.chances[at].tobytes(), row.tobytes()
        record(
            (users[at] or "", scored.decision_id[at], served.source, now, choice, *numbers, unseen)
        )
