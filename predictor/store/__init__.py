"""The model store: a manifest and the history, which are data, and fitted models, which are a cache."""
