"""Who is calling."""

from typing import Literal

from pydantic import BaseModel, Field

# Each may do all that the one before it may.
Role = Literal["predict", "review", "admin"]


class Who(BaseModel):
    kind: Literal["key", "person", "command", "local"] = Field(
        description="`command` is a user of the system, and `local` a program on the machine while there are no keys."
    )
    name: str
    key_id: str | None = Field(description="The key's id, or one that stands for the person.")


class Me(Who):
    role: Role
