"""Mutation testing of the fuzzer against impl/. `scripts/mutate` runs it."""


class Failure(Exception):
    """The measurement cannot be made."""
