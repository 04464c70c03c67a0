"""How soon the planted faults are found and reduced, beside a Hypothesis state machine."""
