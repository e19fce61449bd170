"""From requests and a store to predictions. `score.score` is behind the command, Python and the server alike."""
