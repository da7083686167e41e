"""A hook for Schemathesis: most requests name things that exist, to get past the first lookup."""

import json
import os
import random

import schemathesis

REAL = json.loads(os.environ["REAL_VALUES"])


def _mended(fields, real, chance, *, alone):
    """Each fuzzed field stays with a small chance, so that it is often the only odd one."""
    kept = {name: value for name, value in fields.items() if not alone or chance.random() < 0.15}
    return kept | {name: value for name, value in real.items() if chance.random() < 0.95}


@schemathesis.hook
def map_case(context, case):
    chance = random.Random(ascii((case.path_parameters, case.query, case.body)))
    if chance.random() < 0.15:
        return case
    named = {
        name: REAL["path"][name] for name in REAL["path"].keys() & (case.path_parameters or {})
    }
    case.path_parameters = _mended(case.path_parameters or {}, named, chance, alone=False)
    real, alone = REAL["fields"].get(f"{case.method} {case.path}", {}), chance.random() < 0.7
    if isinstance(case.body, dict):
        case.body = _mended(case.body, real, chance, alone=alone)
    elif real:
        case.query = _mended(case.query or {}, real, chance, alone=alone)
    return case
