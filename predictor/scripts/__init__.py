"""Job scripts. `check.check_script` finds their mistakes, and `request.read_request` turns one into a job to score."""
