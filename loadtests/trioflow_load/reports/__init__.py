"""From measurements to a test's figures, their verdict against thresholds or a baseline, and the report."""
