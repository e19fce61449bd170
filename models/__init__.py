"""Models that are fitted on features: one module for each target, and what they share.

`retraining.fit_windows` is the way in. `target.Target` says what a new target has to provide.
"""
