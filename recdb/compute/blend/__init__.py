"""The time-aware part of the ridge method: coefficients that each build fits on its own latest events."""
