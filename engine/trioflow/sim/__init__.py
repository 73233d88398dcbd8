"""The real engine on a virtual clock, with all that is outside it simulated."""
