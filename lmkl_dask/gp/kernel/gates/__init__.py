"""The parts of a gate. Each `GateTerm` in this folder is used in every fit that it wants."""
