"""The warm scorer behind a Unix socket, and its client."""
