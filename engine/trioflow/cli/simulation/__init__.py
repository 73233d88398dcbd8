"""The simulator's commands, one in each file. `sim_output` has the options and printing that they share."""
