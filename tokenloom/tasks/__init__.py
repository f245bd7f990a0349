"""Runs steps as tasks: cache lookups, workers, retries, progress, and their record in Prefect."""

import os

from tokenloom.telemetry import TELEMETRY_OFF

for _name, _value in TELEMETRY_OFF.items():
    os.environ.setdefault(_name, _value)  # a user's own choice stands
