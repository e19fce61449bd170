"""Replaying a history, and measuring its predictions against what happened. `result.evaluate` is the way in."""
