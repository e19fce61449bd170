"""Why one job ended as it did: its records, its cause with the evidence, and the telling line of its output."""
