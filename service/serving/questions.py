"""The fields of a request for effects or decisions, whichever route it came by."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from models.encoding.values import label
from models.problem.roles import Strict
from service.users.store import MAX_ID_LENGTH

MAX_JSON_ROWS = 100_000
# Far beyond any real sum, and small enough that no product overflows.
Money = Annotated[float, Field(ge=-1e15, le=1e15)]


def _id_as_text(value: object) -> object:
    return label(value) if type(value) in (str, int) else value


UserId = Annotated[
    str,
    Field(pattern=r"^[^\x00]+$", max_length=MAX_ID_LENGTH),
    BeforeValidator(_id_as_text, json_schema_input_type=str | int),
]


class User(Strict):
    user_id: UserId | None = Field(None, description="A stored user.")
    features: dict[str, Any] | None = Field(None, description="They win over stored ones.")


class Prices(Strict):
    price: Money | None = Field(None, description="The worth of one unit of the outcome.")
    cost: Money | dict[str, Money] | None = Field(
        None, description="One number, or one for each arm."
    )
    redemption_cost: Money | dict[str, Money] | None = Field(
        None, description="Paid for each unit of the outcome under treatment."
    )
    arms: list[str] | None = Field(None, description="The eligible arms. Default: all.")


class Choice(Strict):
    outcome: str | None = Field(None, description="Default: the model's first.")
    learner: str | None = Field(
        None, description="A stored candidate, in place of the selected model."
    )


class Question(User, Choice):
    model: str = Field(description="`name`, `name@alias` or `name@3`.")
    rows: list[Any] | None = Field(None, max_length=MAX_JSON_ROWS, description="A batch of users.")


class EffectQuestion(Question):
    interval: float | None = Field(None, gt=0, lt=1, description="A level, such as 0.95.")
    arms: list[str] | None = Field(None, description="The arms to answer for. Default: all.")


class DecideQuestion(Prices, Question):
    pass


class PricedUser(User, Prices):
    """A row of a batch of decisions. Its prices win over the request's."""


class Profit(Prices, Choice):
    pass
