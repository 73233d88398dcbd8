"""Invariants of storage and recovery: no fault loses, repeats or leaks anything."""
