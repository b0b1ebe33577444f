"""What a solve measured, kept in the plan so that later commands can tell what has changed."""

from msgspec import Struct


class Evidence(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    cost_model: int
