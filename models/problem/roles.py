"""Which column of a data set plays which part."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Names = Annotated[list[str], Field(min_length=1)]
MAX_FEATURES = 2_000
MAX_OUTCOMES = 20


class Strict(BaseModel):
    """Refuses unknown fields, and values that would need converting."""

    # Any limit on strings also makes Pydantic refuse a lone surrogate, which no database can hold.
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, str_max_length=1_000
    )


class Rival(Strict):
    name: str
    columns: dict[str, str] = Field(description="For each treated arm, its predicted effect.")
    outcome: str | None = Field(None, description="Default: the first outcome.")


class AssignmentRoles(Strict):
    randomized: bool = Field(False, description="Every row had the same chance of each arm.")
    p_treated: str | dict[str, str] | None = Field(
        None, description="A column of P(treated), or one column for each arm."
    )
    p_received: str | None = Field(None, description="A column of P(the arm that the row got).")
    weight: str | None = Field(None, description="A column of sampling weights.")
    unit: str | None = Field(None, description="The id of the user or cluster.")
    rivals: list[str | Rival] = Field(
        [], max_length=20, description="Another model's out-of-sample effect predictions."
    )

    @model_validator(mode="after")
    def _one_account_of_assignment(self) -> Self:
        given = [self.randomized, self.p_treated is not None, self.p_received is not None]
        if sum(given) > 1:
            raise ValueError("give at most one of randomized, p_treated and p_received")
        return self


class Roles(AssignmentRoles):
    treatment: str = Field(description="The column of assigned arms (not of exposure).")
    control: str | bool | int | float | None = Field(
        None, description="The control's label. Optional only for 0/1 or false/true."
    )
    outcomes: Names = Field(max_length=MAX_OUTCOMES, description="The first is the default.")
    features: Names = Field(
        max_length=MAX_FEATURES, description="What effects may depend on; known before treatment."
    )
    confounders: list[str] = Field(
        [], max_length=MAX_FEATURES, description="Adjusted for in training, not needed to serve."
    )

    def columns(self) -> list[tuple[str, str]]:
        """Each column that is named, with the field that names it."""
        shares = self.p_treated.values() if isinstance(self.p_treated, dict) else [self.p_treated]
        rivals = [[r] if isinstance(r, str) else r.columns.values() for r in self.rivals]
        fields = {
            "treatment": [self.treatment],
            "outcomes": self.outcomes,
            "features": self.features,
            "confounders": self.confounders,
            "p_treated": dict.fromkeys(shares),
            "p_received": [self.p_received],
            "weight": [self.weight],
            "unit": [self.unit],
            "rivals": dict.fromkeys(column for rival in rivals for column in rival),
        }
        return [(c, role) for role, columns in fields.items() for c in columns if c is not None]
