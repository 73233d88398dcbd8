"""What a run waits for, apart from people: jobs, timers and signals, and how they end or are cancelled.

The core runs nothing. It records a job, the runtime runs it, and `results` takes the outcome. A job that
changes the world is an effect: `effects` keeps the ledger of them, and `repeats` judges a second call.
"""
