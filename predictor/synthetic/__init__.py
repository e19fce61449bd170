"""A made-up site, for the demo and the tests."""
