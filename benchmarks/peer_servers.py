"""What a team would write by hand to serve a T-learner: no keys, no metrics, no checks."""

import os
import pickle
from pathlib import Path

import numpy as np
from fastapi import FastAPI, Request
from pydantic import BaseModel


class Row(BaseModel):
    features: dict[str, float]


class Batch(BaseModel):
    rows: list[Row]


def _app(effect) -> FastAPI:
    app, names = FastAPI(), [f"x.x{j}" for j in range(20)]

    @app.get("/decide")
    async def decide(request: Request, price: float, cost: float):
        tau = float(effect(np.array([[float(request.query_params[name]) for name in names]]))[0])
        return {"effect": tau, "treat": price * tau > cost, "gain": price * tau - cost}

    @app.post("/effect")
    async def effects(batch: Batch) -> dict[str, list[dict[str, float]]]:
        x = np.array([[row.features[name[2:]] for name in names] for row in batch.rows])
        return {"results": [{"effect": tau} for tau in effect(x).tolist()]}

    return app


async def empty_app(scope, receive, send):
    """The most that the web server can do."""
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]}
    )
    await send({"type": "http.response.body"})


def _learner():
    return pickle.loads(Path(os.environ["PEER_MODEL"]).read_bytes())


def lightgbm_app() -> FastAPI:
    control, treated = (model.booster_ for model in _learner().models)
    return _app(lambda x: treated.predict(x, num_threads=1) - control.predict(x, num_threads=1))


def econml_app() -> FastAPI:
    return _app(_learner().effect)
