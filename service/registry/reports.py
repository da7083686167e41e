"""What can be read of one version of a model."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from models.encoding.features import FeatureType
from models.errors import InputError, listed, shown
from models.evaluation.curve import effect_curve
from models.policies.accounts import Books, Tilt
from models.policies.rules import Threshold
from models.policies.valuation import valuation
from service.http.conventions import Figure, Installed, Note
from service.policies.specs import economics_of
from service.registry import store
from service.registry.references import Reference
from service.registry.routes import Number
from service.registry.stored_models import CARD, find_model
from service.serving.query import query_documentation, read_query
from service.serving.questions import Profit
from service.serving.terms import require

router = APIRouter(prefix="/models/{name}/versions/{version}", tags=["models"])


class LeaderboardLine(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str = Field(examples=["x_learner.boosted"])
    learner: str
    outcome: str
    score: float | None = Field(description="Lower is better.")
    weight: float = Field(description="Its share of the served blend.")
    behind_best: float | None
    standard_error: float | None = Field(description="Of `behind_best`, paired row by row.")
    tied_with_best: bool


class Verdict(BaseModel):
    effect: bool
    heterogeneity: bool
    p_effect: float | None
    p_heterogeneity: float | None
    summary: str


class FeatureSchema(BaseModel):
    name: str
    type: FeatureType
    categories: list[str]


class DosePoint(Figure):
    dose: float
    predicted: float = Field(description="The model's average, on rows that it had not seen.")
    mean_outcome: float


class DoseCurves(BaseModel):
    outcome: str
    control_dose: float
    curves: dict[str, list[DosePoint]]


class ModelVersion(BaseModel):
    model: str
    version: int
    aliases: list[str]
    job: str
    created_at: datetime
    spec: dict[str, Any] = Field(description="The job's fields, defaults included.")
    control: str
    arms: list[str]
    dose: dict[str, Any] | None = Field(description="The doses on offer, and their bins.")
    combinations: dict[str, Any] | None = Field(description="The parts, and those seen together.")
    dose_curves: dict[str, dict[str, list[DosePoint]]] | None = None
    features: list[FeatureSchema]
    leaderboard: list[LeaderboardLine]
    average_effects: dict[str, dict[str, Figure]]
    verdict: dict[str, Verdict]
    warnings: list[Note]
    evaluation: dict[str, Any]
    diagnostics: dict[str, Any]
    split: dict[str, int]


@router.get("", response_model=ModelVersion)
def get_version(name: str, version: Number, installation: Installed) -> Any:
    """How a version was trained, and what held-out rows say of it."""
    with installation.database.read() as connection:
        details = store.version_details(connection, Reference("model", name, version))
    card = CARD.validate_python(details["card"])
    menus = {"dose": card.dose, "combinations": card.combinations}
    described = {kind: menu and menu.description() for kind, menu in menus.items()}
    return details | described | {"model": name, "control": details["arms"][0]}


@router.get("/dose-curve", response_model=DoseCurves)
def get_dose_curve(
    name: str, version: Number, installation: Installed, outcome: str | None = None
) -> Any:
    """The average effect at every dose on offer."""
    with installation.database.read() as connection:
        model = find_model(connection, reference := Reference("model", name, version))
        report = store.find_version(connection, reference, "report")["report"]
    if model.card.dose is None:
        raise InputError("no_dose", "The model was trained without a dose. See `average_effects`.")
    outcome, control_dose = model.outcome(outcome).name, model.card.dose.control_dose
    return {
        "outcome": outcome,
        "control_dose": control_dose,
        "curves": report["dose_curves"][outcome],
    }


@router.get("/profit", openapi_extra=query_documentation([Profit]))
def get_profit(
    name: str, version: Number, request: Request, installation: Installed
) -> dict[str, Any]:
    """The gain per user from `/decide` at these prices, against treating everyone and no one."""
    question = Profit.model_validate(read_query(request.scope["query_string"], features=False)[0])
    with installation.database.read() as connection:
        model = find_model(connection, Reference("model", name, version))
    outcome = model.outcome(question.outcome)
    if question.price is None:
        raise require("price")
    economics = economics_of(question, {outcome.name: question.price}, outcome.name, model.card)
    models = {outcome.name: model.candidate(outcome, question.learner)}
    books = Books(model.held_out(installation.storage), model.card, economics, models)
    return {"outcome": outcome.name} | valuation(books, Threshold(books, Tilt()).arms("report"))


@router.get("/curve")
def get_curve(
    name: str,
    version: Number,
    feature: Annotated[str, Query(examples=["age"])],
    installation: Installed,
    outcome: str | None = None,
    learner: str | None = None,
) -> dict[str, Any]:
    """The predicted and the observed effect, over the values of one feature."""
    with installation.database.read() as connection:
        model = find_model(connection, Reference("model", name, version))
    names = [known.name for known in model.card.features]
    if feature not in names:
        raise InputError(
            "unknown_feature", f"The model has no feature {shown(feature)}; it has {listed(names)}."
        )
    chosen, j = model.outcome(outcome), names.index(feature)
    table, candidate = model.held_out(installation.storage), model.candidate(chosen, learner)
    held = table.outcomes[chosen.name]
    points = effect_curve(table, held, candidate, model.card.arms, j, model.card.features[j])
    return {"outcome": chosen.name, "feature": feature, "points": points}
