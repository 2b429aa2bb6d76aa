"""The parts of `compare`: who takes part, on which splits, and how it is scored and shown."""
