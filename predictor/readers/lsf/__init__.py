"""LSF's lsb.acct."""
