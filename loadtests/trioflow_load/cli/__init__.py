"""`trioflow load`: reading its options, checking them against the flow, and running each test in Locust."""
