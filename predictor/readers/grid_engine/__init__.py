"""Grid Engine: the accounting file and qacct's output."""
