"""Simulated users of the engine: clients, people, operators, senders of signals and readers of streams.

They act only through the engine's public interface, and a crash of the engine does not stop them.
"""
