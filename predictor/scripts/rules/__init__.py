"""The rules of `jobrisk check`. Each takes a `context.Script`, and gives its findings."""
