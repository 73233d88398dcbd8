"""`trioflow simulate`: instances arrive at a rate, and queue for people and models.

A run measures completion times, queues and outcomes on virtual time.
"""
